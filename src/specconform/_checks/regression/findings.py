"""Which findings are new, have grown or are gone. No known issue has a say here."""

from specconform._checks import stopping
from specconform._checks.flaws import Flaw
from specconform._checks.regression.notes import Notes, row
from specconform._checks.regression.side import Side, name_of
from specconform._checks.statistics import clearly_more
from specconform._evidence.verdict import Finding, Result


def compare(notes: Notes, then: Result | None, now: Result, old: Side, new: Side) -> bool:
    """`then` is None if the approved run did not judge the test. Returns whether anything gates."""
    name, gates, worse = name_of(now.test), now.level == "gate", False
    before = then.findings if then else ()
    for finding in now.findings:
        # The baseline's clocks tip over a floor from boot to boot, so its cold ratio is compared as a figure.
        if not finding.is_red and (then is None or now.check == "cold_start"):
            continue
        earlier = _earlier(before, finding)
        if not _is_worse(finding, earlier, now.check, old, new):
            continue
        worse, was = True, _tally(earlier) if earlier else "none" if then else "not judged"
        notes.rows.append(row(now.test, finding.code, was, _tally(finding), "fail" if gates else "warn"))
        if gates:
            both = ", without speculation too" if finding.arm == "both" else ""
            what = (
                f"has grown from {was} to {_tally(finding)}"
                if earlier
                else "is new"
                if then
                else "is not in the approved run"
            )
            code = "grown_finding" if earlier else "new_finding"
            notes.flaws.append(Flaw(code, f"{finding.code} in {name} {what}{both}", (finding.summary,)))
    # A check that was cut short shows nothing of what it used to find.
    if now.verdict in ("pass", "fail") and "fault" not in now.figures:
        gone = [each for each in before if each.is_red and all(each.code != other.code for other in now.findings)]
        notes.rows += (row(now.test, each.code, _tally(each), "none", "fixed") for each in gone)
        if gone:
            notes.fixed.append(name if now.verdict == "pass" else f"{name} ({', '.join(each.code for each in gone)})")
    return worse and gates


def _is_worse(finding: Finding, earlier: Finding | None, check: str, old: Side, new: Side) -> bool:
    if finding.is_red and earlier is None:
        return True
    count, before = finding.count, earlier.count if earlier else 0
    if check == "stopping" and check in old.arms and check in new.arms:
        then, now = old.arms[check], new.arms[check]
        count, before = (
            stopping.on_shared_requests(*runs)[finding.code, finding.arm] for runs in ((now, then), (then, now))
        )
        return clearly_more(count, finding.of, before, finding.of) if before or earlier else count > 0
    return earlier is None or clearly_more(count, finding.of, before, earlier.of)


def _earlier(before: tuple[Finding, ...], finding: Finding) -> Finding | None:
    """What only the baseline's fault excused then is no precedent for a fault of speculation now."""
    alike = (each for each in before if each.code == finding.code and (each.is_red or not finding.is_red))
    return max(alike, key=lambda each: each.count / each.of, default=None)


def _tally(finding: Finding) -> str:
    return f"{finding.count:,} of {finding.of:,}"
