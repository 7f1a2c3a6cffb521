"""How results and servers are named and compared in every report."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from specconform._base.wording import plural, size
from specconform._evidence.run import Hardware, ServerRecord
from specconform._evidence.verdict import Finding, Result
from specconform._report import time_spent
from specconform.checks._shared.reporting import CheckReport, FinishedRun, load_text
from specconform.checks._shared.spec import all_checks

K = TypeVar("K")
V = TypeVar("V")

RED = ("fail", "error", "inconclusive")
WORST_FIRST = (*RED, "known", "warn", "pass", "unsupported", "skipped")
_CASES_IN_A_TABLE = 4
_SAMPLES = {"requests": "request", "values": "value", "tokens": "token", "tests_compared": "test"}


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


def cases_text(cases: Sequence[str]) -> str:
    return " and ".join(cases) if len(cases) <= 2 else plural(len(cases), "case")


def grouped(pairs: Iterable[tuple[K, V]]) -> dict[K, list[V]]:
    groups: dict[K, list[V]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups


def by_case(
    results: Iterable[Result], row_of: Callable[[Result], str]
) -> Iterator[tuple[list[str], dict[str, list[list[Result]]]]]:
    """Tables of a few cases each: their ids, and for each row the results in each cell."""
    cells = grouped(((row_of(result), result.case), result) for result in results if result.level != "off")
    rows, cases = (list(dict.fromkeys(key[axis] for key in cells)) for axis in (0, 1))
    for start in range(0, len(cases), _CASES_IN_A_TABLE):
        shown = cases[start : start + _CASES_IN_A_TABLE]
        yield shown, {row: [cells.get((row, case), []) for case in shown] for row in rows}


def headline(results: Sequence[Result]) -> str:
    """The numbers of one check in one case: its own, else its worst finding's, else how much it looked at."""
    if own := report_of(results[0].check).headline(results):
        return own
    if results[0].verdict == "fail" and (findings := results[0].unexcused or results[0].findings):
        return f"{findings[0].count:,} of {findings[0].of:,}"
    counts = ((noun, results[0].metrics.get(metric)) for metric, noun in _SAMPLES.items())
    return next((plural(count, noun) for noun, count in counts if isinstance(count, int) and count), "")


def finding_line(finding: Finding, *, whole: bool = True) -> str:
    """Unless it is `whole`, an upstream report is only named."""
    notes = [
        f"{finding.count:,} of {finding.of:,}",
        "without speculation too" if finding.arm == "both" else None,
        finding.caused_by and f"follows from {finding.caused_by}",
        finding.known_issue and f"known issue: {finding.known_issue}",
        finding.upstream and f"looks like {finding.upstream if whole else finding.upstream.split()[0]}",
    ]
    return f"{finding.code}: {'; '.join(filter(None, notes))}"


def explanation(result: Result) -> list[str | None]:
    """For a test's failure. What only follows from another test's is kept short; the report has the rest."""
    if result.follows:
        lines = (finding_line(finding, whole=False) for finding in result.findings)
        return ["this follows from wrong tokens that another check found", *lines]
    details, apart = (result.details or "").split("\n"), []
    for finding in result.findings:
        heading, line = f"{finding.code}: {finding.summary}", finding_line(finding, whole=False)
        if heading in details and finding.summary in result.summary:
            details[details.index(heading)] = line
        else:
            apart.append(line)
    return [result.summary, *apart, "\n".join(details)]


def hardware_text(hardware: Hardware) -> str:
    gpus = "".join(f"{gpu.name}, " for gpu in hardware.gpus) + (f"driver {hardware.driver}; " if hardware.gpus else "")
    return f"{gpus}{hardware.cpu}, {hardware.cores} cores, {size(hardware.memory)}"


def facts(run: FinishedRun) -> dict[str, str]:
    """About the run itself."""
    machines = [server.hardware or run.manifest.hardware for server in run.servers] or [run.manifest.hardware]
    found = {
        "Recorded": f"{run.manifest.started}, with {plural(sum(len(server.boots) for server in run.servers), 'boot')}"
        + (", and replayed since" if run.verdict.replayed else ""),
        "Hardware": "; ".join(dict.fromkeys(map(hardware_text, machines))),
        "Time": (time_spent.line(run) or "").removeprefix("time: "),
        "Prompts": "; ".join(f"{name} = {label}" for name, label in prompt_sets(run.servers).items()),
        "specconform": run.manifest.specconform,
    }
    return {name: text for name, text in found.items() if text}


def prompt_sets(servers: Iterable[ServerRecord]) -> dict[str, str]:
    sets = {name: found for server in servers for name, found in server.prompt_sets.items()}
    return {name: ", ".join(filter(None, (found.label, found.left_out))) for name, found in sets.items()}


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
