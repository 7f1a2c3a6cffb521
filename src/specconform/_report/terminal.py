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
from specconform._base.wording import inert, plural, size
from specconform._checks.known_issues import BROAD
from specconform._checks.regression.side import REGRESSION
from specconform._evidence.run import LIVE
from specconform._evidence.verdict import Figures, Result
from specconform._report import advice, names, tables, time_spent
from specconform._report.whole import WholeRun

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
_WIDE_ENOUGH = 1000
_CASES_IN_A_TABLE = 4
# check -> the figure whose range its cell shows, and its unit
_RANGES = {"acceptance": ("length", ""), "speedup": ("speedup", "x")}


def render(run: WholeRun, folder: Path, colour: bool) -> str:
    verdict = run.verdict
    text = io.StringIO()
    console = Console(
        file=text,
        force_terminal=colour,
        no_color=not colour,
        width=_WIDE_ENOUGH,
        markup=False,
        highlight=False,
        emoji=False,
    )
    measured = [result for result in verdict.results if "length" in result.figures]
    for table in (
        *_by_case("check", verdict.results, lambda result: result.check, _check_cell),
        *_by_case("accept length", measured, names.workload_of, _acceptance_cell),
        *(_table(grid.header, grid.rows) for grid in (*tables.speedups(run), *tables.drafters_against_quants(run))),
    ):
        console.print(table, "")
    advised = (f"advice: {line}" for line in advice.lines(run))
    for line in filter(None, (*advised, *_remarks(verdict.results), *_context(run), time_spent.line(run))):
        console.print(line)
    how = "replayed" if verdict.replayed else plural(verdict.boots, "boot")
    how += "; only part of the matrix was selected" if verdict.selection.partial and verdict.results else ""
    console.print(
        Text.assemble(
            "\n", (verdict.verdict.upper(), f"bold {_STYLES[verdict.verdict]}"), f": {verdict.summary} ({how})"
        )
    )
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
    headline = _headline(results[0].check, results[0].figures)
    if figure := _RANGES.get(results[0].check):
        values = sorted(value for result in results if isinstance(value := result.figures.get(figure[0]), float))
        headline = " to ".join(dict.fromkeys(f"{value:.2f}{figure[1]}" for value in values[:1] + values[-1:]))
    return Text.assemble((status.upper() if status in ("fail", "error") else status, _STYLES[status]), f" {headline}")


def _headline(check: str, figures: Figures) -> str:
    if check == "identity" and "prompts" in figures:
        return str(figures.get("match") or f"{figures['prompts_differing']}/{figures['prompts']} differ")
    if check == "cold_start" and isinstance(ratio := figures.get("ratio"), float):
        return f"{ratio:.2f}x"
    if check == "quality" and isinstance(agreement := figures.get("agreement"), float):
        return f"{agreement:.0%} agree"
    if check == "memory" and isinstance(peak := figures.get("peak_bytes"), int):
        return f"{size(peak)}, safe at {figures.get('highest_safe_concurrency') or 'none'}"
    return ""


def _acceptance_cell(results: list[Result]) -> Text:
    figures = results[0].figures
    low, high = interval if isinstance(interval := figures["length_interval"], list) else (0, 0)
    return Text(
        f"{figures['length']:.2f} [{low:.2f}, {high:.2f}]", _STYLES[names.worst_status(results)].replace("dim", "")
    )


def _in_its_table(result: Result) -> bool:
    return result.level == "warn" and "speedup" in result.figures


def _needs_a_remark(result: Result) -> bool:
    return result.stale or (not _in_its_table(result) and (result.troubled or result.verdict == "unsupported"))


def _remarks(results: Sequence[Result]) -> Iterator[Text]:
    for (status, cause), reached in names.by_cause(filter(_needs_a_remark, results)).items():
        cases, checks = (list(dict.fromkeys(getattr(result, key) for result in reached)) for key in ("case", "check"))
        where = f"{cases[0] if len(cases) == 1 else plural(len(cases), 'case')}, "
        where += names.name_of(reached[0]) if len(reached) == 1 else ", ".join(checks)
        yield Text.assemble((status, _STYLES.get(status, "yellow")), f" {where}: ", inert(cause))
        if reached[0].findings and reached[0].findings[0].code == BROAD:
            yield from (Text(f"{inert(result.details or '')}\n") for result in reached)


def _context(run: WholeRun) -> Iterator[str]:
    if slow := sum(result.troubled and _in_its_table(result) for result in run.verdict.results):
        yield f"note: speedup only warns on {plural(slow, 'load')}, where it is not clearly over its floor"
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
