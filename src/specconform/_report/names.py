"""How results and servers are named and compared in every report."""

from collections.abc import Iterable, Iterator, Sequence

from specconform._base.wording import size
from specconform._checks.verdict import worst_first
from specconform._evidence.run import Hardware, ServerRecord
from specconform._evidence.verdict import Figure, Finding, Result

WORST_FIRST = ("fail", "error", "inconclusive", "known", "warn", "pass", "unsupported", "skipped")


def load_text(workload: str, concurrency: int) -> str:
    return workload + (f" at {concurrency}" if concurrency > 1 else "")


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
    """By status and cause, the worst first, so that a cause is told once, however many tests it reached."""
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
        yield (
            status_of(result),
            _told(result.findings[0], result.summary) + _effects(result, result.findings[0], results),
        )
    else:
        # What the baseline has too is a result of its own, and what follows from a cause is told with it.
        for finding in (each for each in result.findings if each.is_red and (each.known_issue or not each.caused_by)):
            status = "known" if finding.known_issue else status_of(result)
            yield status, _told(finding, finding.summary) + _effects(result, finding, results)


def _effects(result: Result, cause: Finding, results: Sequence[Result]) -> str:
    same_case = (other for other in results if other.case == result.case and result.check == "identity")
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
            finding.caused_by and f"follows from {finding.caused_by} in identity",
            finding.known_issue and f"known issue: {finding.known_issue}",
            finding.upstream and f"looks like {finding.upstream}",
        ]
        lines.append(f"{finding.code}: {'; '.join(filter(None, notes))}")
    return lines


def explanation(result: Result) -> list[str | None]:
    """For a test's failure. What only follows from another test's is kept short; the report has the rest."""
    if result.follows:
        return ["this follows from the wrong tokens that identity found", *finding_lines(result)]
    return [result.summary, *finding_lines(result), result.details]


def figure_label(name: str) -> str:
    return name.removesuffix("_bytes").replace("_per_s", "/s").replace("_", " ")


def figure_text(name: str, value: Figure) -> str:
    if isinstance(value, list):
        return (" to " if name.endswith("_interval") else ", ").join(figure_text(name, item) for item in value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float) and name.endswith("_bytes"):
        return size(value)
    return f"{value:,}" if isinstance(value, int) else f"{value:,g}" if isinstance(value, float) else str(value)


def hardware_text(hardware: Hardware) -> str:
    gpus = "".join(f"{gpu.name}, " for gpu in hardware.gpus) + (f"driver {hardware.driver}; " if hardware.gpus else "")
    return f"{gpus}{hardware.cpu}, {hardware.cores} cores, {size(hardware.memory)}"


def prompt_sets(servers: Iterable[ServerRecord]) -> dict[str, str]:
    return {name: found.label for server in servers for name, found in server.prompt_sets.items()}


def differences(server: ServerRecord, baseline: ServerRecord | None) -> list[str]:
    """The effective settings in which the two arms differ. KV capacity is the memory check's to judge."""
    if not server.settings or not baseline or not baseline.settings:
        return []
    ours, theirs = (
        settings.model_dump(exclude={"other", "kv_tokens"}) | settings.other
        for settings in (server.settings, baseline.settings)
    )
    pairs = {key: (ours.get(key, "the default"), theirs.get(key, "the default")) for key in ours | theirs}
    return [f"{key} is {own} against {other}" for key, (own, other) in pairs.items() if own != other]
