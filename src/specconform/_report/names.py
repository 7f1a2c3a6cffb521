"""How results and servers are named and compared in every report."""

from collections.abc import Iterable, Iterator, Sequence

from specconform._base.wording import size
from specconform._evidence.run import Hardware, ServerRecord
from specconform._evidence.verdict import Finding, Result
from specconform._verdict.decision import worst_first
from specconform.checks._shared.reporting import CheckReport, FinishedRun, load_text
from specconform.checks._shared.spec import all_checks

WORST_FIRST = ("fail", "error", "inconclusive", "known", "warn", "pass", "unsupported", "skipped")


def workload_of(result: Result) -> str:
    return load_text(result.workload or "", result.concurrency or 1)


def name_of(result: Result) -> str:
    return f"{result.check}: {workload_of(result)}" if result.workload else result.check


def status_of(result: Result) -> str:
    if result.excused:
        return "known"
    return "warn" if result.level == "warn" and result.troubled else result.verdict


def worst_status(results: Iterable[Result]) -> str:
    return min(map(status_of, results), key=WORST_FIRST.index)


def by_cause(results: Iterable[Result]) -> dict[tuple[str, str], list[Result]]:
    """By status and cause, the worst first, so that a cause is reported once, however many tests it reached."""
    results = worst_first(results)
    causes: dict[tuple[str, str], list[Result]] = {}
    for result in results:
        for status, cause in _causes(result, results):
            causes.setdefault((status, cause), []).append(result)
    return dict(sorted(causes.items(), key=lambda entry: entry[0][0] not in WORST_FIRST[:3]))


def _causes(result: Result, results: Sequence[Result]) -> Iterator[tuple[str, str]]:
    if result.stale:
        yield "stale", f"passes now; remove the known issue: {result.known_issue}"
    elif result.verdict != "fail" or not result.findings:
        yield status_of(result), result.summary
    elif len(result.findings) == 1 and not result.follows:
        (only,) = result.findings
        yield status_of(result), _told(only, result.summary) + _effects(result, only, results)
    else:
        # What the baseline has too is a result of its own, and what follows from a cause is shown with it.
        for finding in (each for each in result.findings if each.is_red and (each.known_issue or not each.caused_by)):
            status = "known" if finding.known_issue else status_of(result)
            yield status, _told(finding, finding.summary) + _effects(result, finding, results)


def _effects(result: Result, cause: Finding, results: Sequence[Result]) -> str:
    same_case = (other for other in results if other.case == result.case)
    checks = [other.check for other in same_case if any(each.caused_by == cause.code for each in other.unexcused)]
    return f". This also fails {', '.join(checks)}" if checks else ""


def _told(finding: Finding, summary: str) -> str:
    known = f" (known issue: {finding.known_issue})" if finding.known_issue else ""
    upstream = f". Looks like {finding.upstream}" if finding.upstream and not finding.known_issue else ""
    return f"[{finding.code}] {summary}{known}{upstream}"


def finding_lines(result: Result) -> list[str]:
    lines = []
    for finding in result.findings:
        notes = [
            f"{finding.count:,} of {finding.of:,}",
            "without speculation too" if finding.arm == "both" else None,
            finding.caused_by and f"follows from {finding.caused_by}",
            finding.known_issue and f"known issue: {finding.known_issue}",
            finding.upstream and f"looks like {finding.upstream}",
        ]
        lines.append(f"{finding.code}: {'; '.join(filter(None, notes))}")
    return lines


def explanation(result: Result) -> list[str | None]:
    """For a test's failure. What only follows from another test's is kept short; the report has the rest."""
    if result.follows:
        return ["this follows from wrong tokens that another check found", *finding_lines(result)]
    return [result.summary, *finding_lines(result), result.details]


def hardware_text(hardware: Hardware) -> str:
    gpus = "".join(f"{gpu.name}, " for gpu in hardware.gpus) + (f"driver {hardware.driver}; " if hardware.gpus else "")
    return f"{gpus}{hardware.cpu}, {hardware.cores} cores, {size(hardware.memory)}"


def prompt_sets(servers: Iterable[ServerRecord]) -> dict[str, str]:
    return {name: found.label for server in servers for name, found in server.prompt_sets.items()}


def differences(server: ServerRecord, baseline: ServerRecord | None) -> list[str]:
    """The effective settings in which the two arms differ. KV capacity is judged as a metric."""
    if not server.settings or not baseline or not baseline.settings:
        return []
    ours, theirs = (
        settings.model_dump(exclude={"other", "kv_tokens"}) | settings.other
        for settings in (server.settings, baseline.settings)
    )
    pairs = {key: (ours.get(key, "the default"), theirs.get(key, "the default")) for key in ours | theirs}
    return [f"{key} is {own} against {other}" for key, (own, other) in pairs.items() if own != other]


def advice(run: FinishedRun) -> list[str]:
    return [line for check in all_checks().values() for line in check.report.advice(run)]


def report_of(check: str) -> CheckReport:
    """A user's own tests are no check, and add nothing to a report."""
    return found.report if (found := all_checks().get(check)) else CheckReport()
