"""Which findings are new, have grown or are gone. No known issue has a say here."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from specconform._evidence.verdict import Finding, Result
from specconform.checks._shared.comparison import CaseInRun, name_of
from specconform.checks._shared.spec import all_checks
from specconform.checks._shared.statistics import clearly_more
from specconform.checks._shared.violations import Violation
from specconform.checks.regression.notes import Notes, row

_SHORT_PROMPT = ".short_prompt"
# One wrong state spoils the rest of a reply, so wrong tokens come in clusters, and only a large rise is no luck.
_TIMES_THE_TOKENS, _MORE_TOKENS = 5, 30


def compare(notes: Notes, then: Result | None, now: Result, old: CaseInRun, new: CaseInRun) -> bool:
    """`then` is None if the approved run did not judge the test. Returns whether anything gates."""
    name, gates, worse = name_of(now.test), now.level == "gate", False
    before = then.findings if then else ()
    for finding in now.findings:
        # The baseline's timings tip over a floor from boot to boot, so those are compared as metrics.
        if not finding.is_red and (not _was_sought(finding, then) or all_checks()[now.check].second_boot):
            continue
        earlier = _earlier(before, finding)
        was, has = _tally(earlier) if earlier else "none" if then else "not judged", _tally(finding)
        if not _is_worse(finding, earlier, now.check, old, new):
            if not (then and (tokens := _more_wrong_tokens(finding, then, now))):
                continue
            was, has = (f"{count:,} wrong tokens" for count in tokens)
        worse = True
        notes.rows.append(row(now.test, finding.code, was, has, "fail" if gates else "warn"))
        if gates:
            both = ", without speculation too" if finding.arm == "both" else ""
            what = f"has grown from {was} to {has}" if earlier else "is new" if then else "is not in the approved run"
            code = "grown_finding" if earlier else "new_finding"
            notes.violations.append(Violation(code, f"{finding.code} in {name} {what}{both}", (finding.summary,)))
    # A check that was cut short shows nothing of what it used to find.
    if now.verdict in ("pass", "fail") and "fault" not in now.metrics:
        gone = [each for each in before if each.is_red and all(each.code != other.code for other in now.findings)]
        notes.rows += (row(now.test, each.code, _tally(each), "none", "fixed") for each in gone)
        if gone:
            notes.fixed.append(name if now.verdict == "pass" else f"{name} ({', '.join(each.code for each in gone)})")
    return worse and gates


def _was_sought(finding: Finding, then: Result | None) -> bool:
    needed = all_checks()[then.check].sought_if.items() if then else ()
    return then is not None and all(then.metrics.get(key) for glob, key in needed if fnmatchcase(finding.code, glob))


def _is_worse(finding: Finding, earlier: Finding | None, check: str, old: CaseInRun, new: CaseInRun) -> bool:
    if finding.is_red and earlier is None:
        return True
    count, before = finding.count, earlier.count if earlier else 0
    if (counts := all_checks()[check].comparable_counts) and check in old.arms and check in new.arms:
        then, now = old.arms[check], new.arms[check]
        count, before = (counts(*runs)[finding.code, finding.arm] for runs in ((now, then), (then, now)))
        return clearly_more(count, finding.of, before, finding.of) if before or earlier else count > 0
    return earlier is None or _has_grown(finding, earlier)


def _has_grown(finding: Finding, earlier: Finding) -> bool:
    if finding.code.endswith(_SHORT_PROMPT):  # every length is sent, so these are no sample
        return finding.count >= max(2 * earlier.count, earlier.count + 2)
    return clearly_more(finding.count, finding.of, earlier.count, earlier.of)


def _more_wrong_tokens(finding: Finding, then: Result, now: Result) -> tuple[int, int] | None:
    """As many outputs may be wrong as before, and each far worse. The worst finding stands for all the tokens."""
    wrong = (each for each in now.findings if each.is_red and each.code.startswith("wrong_token"))
    if finding is not next(wrong, None) or finding.code.endswith(_SHORT_PROMPT):
        return None
    match [result.metrics.get(name) for result in (then, now) for name in ("wrong_tokens", "tokens")]:
        case int(before), int(of_before), int(count), int(of):
            due = before * of / of_before
            return (before, count) if count >= max(_TIMES_THE_TOKENS * due, due + _MORE_TOKENS) else None
    return None


def without_precedent(new: CaseInRun, approved: Sequence[Result]) -> list[Violation]:
    """A case that the approved run did not judge is held to the findings of the cases that it did."""
    violations = []
    for now in (result for result in new.results.values() if result.level == "gate"):
        before = tuple(each for result in approved if result.check == now.check for each in result.findings)
        for finding in (each for each in now.findings if each.is_red):
            earlier, name = _earlier(before, finding), f"{finding.code} in {name_of(now.test)}"
            if earlier is None:
                summary = f"{name} is in no case of the approved run"
                violations.append(Violation("new_finding", summary, (finding.summary,)))
            elif _has_grown(finding, earlier):
                summary = f"{name} is at {_tally(finding)}, and at most {_tally(earlier)} in the approved run's cases"
                violations.append(Violation("grown_finding", summary, (finding.summary,)))
    return violations


def _earlier(before: tuple[Finding, ...], finding: Finding) -> Finding | None:
    """What only the baseline's fault excused then is no precedent for a fault of speculation now."""
    alike = (each for each in before if each.code == finding.code and (each.is_red or not finding.is_red))
    return max(alike, key=lambda each: each.count / each.of, default=None)


def _tally(finding: Finding) -> str:
    return f"{finding.count:,} of {finding.of:,}"
