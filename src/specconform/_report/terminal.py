"""The table at the end of a run."""

import io
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from specconform._base.folders import bundled
from specconform._base.wording import inert, plural
from specconform._evidence.run import LIVE, REGRESSION
from specconform._evidence.verdict import Result
from specconform._report import names, time_spent
from specconform._verdict.known_issues import BROAD
from specconform.checks._shared.reporting import FinishedRun, estimate
from specconform.checks._shared.spec import all_checks

_STYLES = {
    "fail": "bold red",
    "error": "bold red",
    "inconclusive": "bold magenta",
    "known": "yellow",
    "warn": "yellow",
    "pass": "green",
    "unsupported": "dim",
    "skipped": "dim",
}
_WIDTH = 1000  # so that no table is wrapped
_CASES_IN_A_TABLE = 4


def render(run: FinishedRun, folder: Path, colour: bool) -> str:
    verdict = run.verdict
    text = io.StringIO()
    console = Console(
        file=text, force_terminal=colour, no_color=not colour, width=_WIDTH, markup=False, highlight=False, emoji=False
    )
    checks = all_checks().values()
    for table in (
        *_by_case("check", verdict.results, lambda result: result.check, _check_cell),
        *(table for check in checks for table in _by_workload(check.name, verdict.results)),
        *(_table(grid.header, grid.rows) for check in checks for grid in check.report.tables(run)),
    ):
        console.print(table, "")
    advised = (f"advice: {line}" for line in names.advice(run))
    for line in filter(None, (*advised, *_remarks(verdict.results), *_context(run), time_spent.line(run))):
        console.print(line)
    how = "replayed" if verdict.replayed else plural(verdict.boots, "boot")
    how += "; only part of the matrix was selected" if verdict.selection.partial and verdict.results else ""
    outcome = verdict.verdict.upper(), f"bold {_STYLES[verdict.verdict]}"
    console.print(Text.assemble("\n", outcome, f": {verdict.summary} ({how})"))
    if any(result.blocks and result.unexcused and result.check not in (LIVE, REGRESSION) for result in verdict.results):
        console.print(f"To accept these findings: specconform suggest --known-issues {shlex.quote(str(folder))}")
    console.print(f"For the report: specconform report {shlex.quote(str(folder))}")
    return "".join(f"{line.rstrip()}\n" for line in text.getvalue().splitlines())


def _table(header: Sequence[str], rows: Iterable[Sequence[Text | str]]) -> Table:
    table = Table(*header, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for row in rows:
        table.add_row(*row)
    return table


def _by_case(
    corner: str, results: Sequence[Result], row_of: Callable[[Result], str], cell: Callable[[list[Result]], Text]
) -> Iterator[Table]:
    cells: dict[tuple[str, str], list[Result]] = {}
    for result in results:
        if result.level != "off":
            cells.setdefault((row_of(result), result.case), []).append(result)
    rows, cases = (list(dict.fromkeys(key[axis] for key in cells)) for axis in (0, 1))
    for start in range(0, len(cases), _CASES_IN_A_TABLE):
        shown = cases[start : start + _CASES_IN_A_TABLE]
        filled = ([row, *(cell(cells[row, case]) if (row, case) in cells else "-" for case in shown)] for row in rows)
        yield _table([corner, *shown], filled)


def _check_cell(results: list[Result]) -> Text:
    status = names.worst_status(results)
    headline = names.report_of(results[0].check).headline(results)
    return Text.assemble((status.upper() if status in ("fail", "error") else status, _STYLES[status]), f" {headline}")


def _by_workload(check: str, results: Sequence[Result]) -> Iterator[Table]:
    def cell(own: list[Result]) -> Text:
        return Text(str(estimate(own[0], str(metric))), _STYLES[names.worst_status(own)].replace("dim", ""))

    if metric := (report := names.report_of(check)).by_workload:
        measured = [result for result in results if result.check == check and metric in result.metrics]
        yield from _by_case(report.trends[metric].title, measured, names.workload_of, cell)


def _needs_a_remark(result: Result) -> bool:
    in_tables = names.report_of(result.check).is_in_tables(result)
    return result.stale or (not in_tables and (result.troubled or result.verdict == "unsupported"))


def _remarks(results: Sequence[Result]) -> Iterator[Text]:
    for (status, cause), reached in names.by_cause(filter(_needs_a_remark, results)).items():
        cases, checks = (list(dict.fromkeys(getattr(result, key) for result in reached)) for key in ("case", "check"))
        where = f"{cases[0] if len(cases) == 1 else plural(len(cases), 'case')}, "
        where += names.name_of(reached[0]) if len(reached) == 1 else ", ".join(checks)
        yield Text.assemble((status, _STYLES.get(status, "yellow")), f" {where}: ", inert(cause))
        if reached[0].findings and reached[0].findings[0].code == BROAD:
            yield from (Text(f"{inert(result.details or '')}\n") for result in reached)


def _context(run: FinishedRun) -> Iterator[str]:
    yield from (f"note: {note}" for check in all_checks().values() for note in check.report.notes(run))
    if run.matrix.source.path in (bundled("fixtures", "cpu.toml"), bundled("fixtures", "gpu.toml")):
        yield "note: this is the example matrix; to judge your own server, start with `specconform init`"
    servers = run.servers
    by_id = {server.id: server for server in servers}
    for note in dict.fromkeys(note for server in servers for note in server.notes):
        yield inert(f"note: {note}")
    for server in servers:
        if differing := names.differences(server, by_id.get(server.baseline or "")):
            yield inert(f"note: {server.id} differs from its baseline: {'; '.join(differing)}")
    if sets := names.prompt_sets(servers):
        yield inert("prompts: " + "; ".join(f"{name} = {label}" for name, label in sets.items()))
