"""The run in Markdown, for a job's summary and a pull request."""

from collections.abc import Iterable, Iterator, Sequence

from specconform._base.wording import code_span, plural
from specconform._evidence.folder import headline
from specconform._evidence.run import REGRESSION
from specconform._evidence.verdict import Compared, Result
from specconform._report import brief, causes, names
from specconform._report.brief import Brief
from specconform._report.causes import Cause
from specconform.checks._shared.comparison import label_of, name_of
from specconform.checks._shared.reporting import FinishedRun, Payoff, metric_text
from specconform.checks._shared.spec import all_checks

_MOST_CHARACTERS = 60_000  # GitHub refuses a comment over 65,536


def render(run: FinishedRun) -> str:
    """What matters most comes first, so that a long summary can be cut."""
    results, lead = run.verdict.results, brief.of(run)
    text = headline(run.verdict)
    blocks = [
        *_engines(lead),
        *_causes("What is red", lead.blocking),
        *_listed("Does speculation pay?", (_payoff(each, len(lead.payoffs)) for each in lead.payoffs)),
        *_listed("Not covered", map(code_span, lead.not_covered)),
        *_against(lead, [each for each in results if each.check == REGRESSION and "approved_run" in each.metrics]),
        *_grids(run),
        *_causes("Warnings and known issues", lead.warnings),
        *_listed("Advice", map(code_span, names.advice(run))),
        *_listed("This run", (f"{name}: {code_span(text)}" for name, text in names.facts(run).items())),
    ]
    for block in blocks:
        if len(text) + len(block) > _MOST_CHARACTERS:
            return f"{text}\nThe rest is too long for this page. The report has it all.\n"
        text += f"\n{block}\n"
    return text


def old_beside_new(rows: Sequence[Compared]) -> str:
    lines = [(name_of(row), label_of(row.metric), *_values(row), _change(row), _mark(row.status)) for row in rows]
    return _table(("Test", "Metric", "Approved", "Now", "Change", ""), lines)


def _engines(lead: Brief) -> Iterator[str]:
    if lead.engines:
        compared = "" if lead.approved_run else ". Nothing was compared with an approved run."
        yield ", ".join(f"**{code_span(engine)}**" for engine in lead.engines) + compared


def _listed(title: str, lines: Iterable[str]) -> Iterator[str]:
    """In blocks of a few lines, so that a long list can be cut."""
    items = [f"- {line}" for line in lines]
    if items:
        yield f"### {title}"
    yield from ("\n".join(items[start : start + 10]) for start in range(0, len(items), 10))


def _causes(title: str, found: Sequence[Cause]) -> Iterator[str]:
    told = causes.with_each_upstream_once(found)
    lines = (f"**{c.status}** {code_span(c.where)}, {code_span(c.tests)}: {code_span(c.line)}" for c in told)
    return _listed(title, lines)


def _payoff(payoff: Payoff, among: int) -> str:
    where = f" for {code_span(names.cases_text(payoff.cases))}" if among > 1 else ""
    return f"**{payoff.answer.capitalize()}**{where}: {code_span(payoff.evidence)}"


def _against(lead: Brief, results: Sequence[Result]) -> Iterator[str]:
    if not lead.approved_run:
        return
    yield f"### Against the approved run {code_span(lead.approved_run)}"
    if any(result.blocks for result in results):
        setting = f'supersedes = "{lead.approved_run}"'
        yield f"If the differences are intended, put {code_span(setting)} under `[checks.regression]` in the matrix."
    yield from (f"- Changed: {code_span(change)}" for change in lead.changes)
    if not any(result.changes for result in results):
        yield "The image, version, flags and driver are the same."
    for result in sorted(results, key=lambda result: not result.blocks):
        rows = result.compared or ()
        if notable := [row for row in rows if row.status != "same"]:
            yield f"{code_span(result.case)}\n\n{old_beside_new(notable)}"
        if steady := [row for row in rows if row.status == "same"]:
            title = f"{plural(len(steady), 'metric')} no worse in <code>{result.case}</code>"
            yield f"<details><summary>{title}</summary>\n\n{old_beside_new(steady)}\n\n</details>"


def _grids(run: FinishedRun) -> Iterator[str]:
    if run.verdict.results:
        yield "### Results"
    for cases, rows in names.by_case(run.verdict.results, lambda result: result.check):
        yield _table(("Check", *map(code_span, cases)), [(check, *map(_cell, rows[check])) for check in rows])
    for grid in (grid for check in all_checks().values() for grid in check.report.tables(run)):
        yield _table(list(map(code_span, grid.header)), [list(map(code_span, row)) for row in grid.rows])


def _cell(results: Sequence[Result]) -> str:
    if not results:
        return ""
    numbers = names.headline(results)
    return _mark(names.worst_status(results)) + (f" {code_span(numbers)}" if numbers else "")


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows))


def _mark(status: str) -> str:
    return "" if status == "same" else f"**{status}**" if status in (*names.RED, "fixed") else status


def _values(row: Compared) -> list[str]:
    values = row.approved, row.now
    return [code_span(each) if isinstance(each, str) else metric_text(row.metric, round(each, 2)) for each in values]


def _change(row: Compared) -> str:
    if isinstance(row.approved, str) or isinstance(row.now, str) or not row.approved:
        return ""
    interval = " [{:+.0%}, {:+.0%}]".format(*(end - 1 for end in row.ratio_interval)) if row.ratio_interval else ""
    return f"{row.now / row.approved - 1:+.0%}{interval}"
