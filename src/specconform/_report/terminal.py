"""The end of a run's output: the tables, each cause once, the verdict and the next step."""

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
from specconform._evidence.run import REGRESSION
from specconform._evidence.verdict import Result
from specconform._report import brief, causes, names, next_steps, time_spent
from specconform._report.brief import Brief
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


def render(run: FinishedRun, folder: Path, colour: bool) -> str:
    """What matters most comes last, where it stays on the screen."""
    verdict, lead = run.verdict, brief.of(run)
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
    for paragraph in _context(run), _remarks(lead.warnings), _coverage_and_speed(run, lead), _remarks(lead.blocking):
        if lines := list(paragraph):
            console.print(*lines, "", sep="\n", soft_wrap=True)
    how = "replayed" if verdict.replayed else plural(verdict.boots, "boot")
    how += "; only part of the matrix was selected" if verdict.selection.partial and verdict.results else ""
    style = "yellow" if verdict.verdict == "pass" and verdict.selection.partial else _STYLES[verdict.verdict]
    outcome = verdict.verdict.upper(), f"bold {style}"
    engines = f" on {', '.join(lead.engines)}" if lead.engines else ""
    console.print(Text.assemble(outcome, inert(f": {verdict.summary} ({how}){engines}")), soft_wrap=True)
    for purpose, command in next_steps.of(run, lead, shlex.quote(str(folder))):
        console.print(inert(f"{purpose}: {command}"), soft_wrap=True)
    return "".join(f"{line.rstrip()}\n" for line in text.getvalue().splitlines())


def _table(header: Sequence[str], rows: Iterable[Sequence[Text | str]]) -> Table:
    table = Table(*header, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for row in rows:
        table.add_row(*row)
    return table


def _by_case(
    corner: str, results: Sequence[Result], row_of: Callable[[Result], str], cell: Callable[[list[Result]], Text]
) -> Iterator[Table]:
    for cases, rows in names.by_case(results, row_of):
        yield _table([corner, *cases], ([row, *(cell(own) if own else "-" for own in rows[row])] for row in rows))


def _check_cell(results: list[Result]) -> Text:
    status = names.worst_status(results)
    shown = status.upper() if status in ("fail", "error") else status
    return Text.assemble((shown, _STYLES[status]), inert(f" {names.headline(results)}"))


def _by_workload(check: str, results: Sequence[Result]) -> Iterator[Table]:
    def cell(own: list[Result]) -> Text:
        return Text(str(estimate(own[0], str(metric))), _STYLES[names.worst_status(own)].replace("dim", ""))

    if metric := (report := names.report_of(check)).by_workload:
        measured = [result for result in results if result.check == check and metric in result.metrics]
        yield from _by_case(report.trends[metric].title, measured, names.workload_of, cell)


def _remarks(found: Sequence[causes.Cause]) -> Iterator[Text]:
    for cause in causes.with_each_upstream_once(found):
        status = cause.status, _STYLES.get(cause.status, "yellow")
        yield Text.assemble(status, inert(f" {cause.where}, {cause.tests}: {cause.line}"))
        if cause.codes == (BROAD,):
            yield from (Text(f"{inert(result.details or '')}\n") for result in cause.results)


def _coverage_and_speed(run: FinishedRun, lead: Brief) -> Iterator[str]:
    yield from (inert(f"not covered: {gap}") for gap in lead.not_covered)
    for payoff in lead.payoffs:
        where = f" for {names.cases_text(payoff.cases)}" if len(lead.payoffs) > 1 else ""
        yield inert(f"does speculation pay{where}? {payoff.answer}: {payoff.evidence}")
    yield from (f"advice: {line}" for line in names.advice(run))
    yield from (inert(f"changed {change}") for change in lead.changes)
    no_worse = (each for each in run.verdict.results if each.check == REGRESSION and each.verdict == "pass")
    yield from (inert(f"{names.cases_text(cases)}: {text}") for text, cases in _by_text(no_worse).items())


def _by_text(results: Iterable[Result]) -> dict[str, list[str]]:
    return names.grouped((result.summary, result.case) for result in results)


def _context(run: FinishedRun) -> Iterator[str]:
    if run.matrix.source.path in (bundled("fixtures", "cpu.toml"), bundled("fixtures", "gpu.toml")):
        yield "note: this is the example matrix; to judge your own server, start with `specconform init`"
    servers = run.servers
    by_id = {server.id: server for server in servers}
    for note in dict.fromkeys(note for server in servers for note in server.notes):
        yield inert(f"note: {note}")
    differing = (("; ".join(names.differences(each, by_id.get(each.baseline or ""))), each.id) for each in servers)
    for text, cases in names.grouped(pair for pair in differing if pair[0]).items():
        verb = "differs from its baseline" if len(cases) == 1 else "differ from their baselines"
        yield inert(f"note: {names.cases_text(cases)} {verb}: {text}")
    if sets := names.prompt_sets(servers):
        yield inert("prompts: " + "; ".join(f"{name} = {label}" for name, label in sets.items()))
    if spent := time_spent.line(run):
        yield spent
