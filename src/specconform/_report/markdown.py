"""The run in Markdown, for a job's summary and a pull request."""

from collections.abc import Iterator, Sequence

from specconform._base.wording import code_span, plural
from specconform._evidence.folder import headline
from specconform._evidence.run import REGRESSION
from specconform._evidence.verdict import Compared, Result
from specconform._report import names, time_spent
from specconform.checks._shared.comparison import label_of, name_of
from specconform.checks._shared.reporting import FinishedRun, metric_text

_MOST_CHARACTERS = 60_000  # GitHub refuses a comment over 65,536


def render(run: FinishedRun) -> str:
    """What matters most comes first, so that a long summary can be cut."""
    results = run.verdict.results
    text = headline(run.verdict)
    blocks = [
        *(["Only part of the matrix was selected."] if run.verdict.selection.partial else []),
        *_causes("What is red", [result for result in results if result.blocks]),
        *_against([result for result in results if result.check == REGRESSION and "approved_run" in result.metrics]),
        *_grid(results),
        *_causes("Warnings and known issues", [r for r in results if r.stale or (r.troubled and not r.blocks)]),
        *_advice(run),
        *_context(run),
    ]
    for block in blocks:
        if len(text) + len(block) > _MOST_CHARACTERS:
            return f"{text}\nThe rest is too long for this page. The report has it all.\n"
        text += f"\n{block}\n"
    return text


def old_beside_new(rows: Sequence[Compared]) -> str:
    lines = [(name_of(row), label_of(row.metric), *_values(row), _change(row), _mark(row.status)) for row in rows]
    return _table(("Test", "Metric", "Approved", "Now", "Change", ""), lines)


def _causes(title: str, results: Sequence[Result]) -> Iterator[str]:
    if causes := names.by_cause(results):
        yield f"### {title}"
    for (status, cause), reached in causes.items():
        cases = list(dict.fromkeys(result.case for result in reached))
        where = code_span(cases[0]) if len(cases) == 1 else plural(len(cases), "case")
        tests = name_of(reached[0].test) if len(reached) == 1 else ", ".join(dict.fromkeys(r.check for r in reached))
        yield f"- **{status}** {where}, {code_span(tests)}: {code_span(cause)}"


def _against(results: Sequence[Result]) -> Iterator[str]:
    if not results:
        yield "Nothing was compared with an approved run."
        return
    run_id = str(results[0].metrics["approved_run"])
    yield f"### Against the approved run {code_span(run_id)}"
    if any(result.blocks for result in results):
        setting = f'supersedes = "{run_id}"'
        yield f"If the differences are intended, put {code_span(setting)} under `[checks.regression]` in the matrix."
    reach: dict[str, list[str]] = {}
    for result in results:
        for change in result.changes or ():
            reach.setdefault(change, []).append(result.case)
    for change, cases in reach.items():
        where = "" if len(cases) == len(results) else f" in {code_span(', '.join(cases))}"
        yield f"- Changed{where}: {code_span(change)}"
    if not reach:
        yield "The image, version, flags and driver are the same."
    for result in sorted(results, key=lambda result: not result.blocks):
        rows = result.compared or ()
        if notable := [row for row in rows if row.status != "same"]:
            yield f"{code_span(result.case)}\n\n{old_beside_new(notable)}"
        if steady := [row for row in rows if row.status == "same"]:
            title = f"{plural(len(steady), 'metric')} no worse in <code>{result.case}</code>"
            yield f"<details><summary>{title}</summary>\n\n{old_beside_new(steady)}\n\n</details>"


def _grid(results: Sequence[Result]) -> Iterator[str]:
    cells: dict[str, dict[str, list[Result]]] = {}
    for result in results:
        cells.setdefault(result.case, {}).setdefault(result.check, []).append(result)
    checks = list(dict.fromkeys(result.check for result in results))
    rows = [
        (code_span(case), *(_mark(names.worst_status(row[check])) if check in row else "" for check in checks))
        for case, row in cells.items()
    ]
    if rows:
        yield f"### Results\n\n{_table(('Case', *checks), rows)}"


def _advice(run: FinishedRun) -> Iterator[str]:
    if lines := names.advice(run):
        yield "### Advice"
        yield from (f"- {code_span(line)}" for line in lines)


def _context(run: FinishedRun) -> Iterator[str]:
    machines = (names.hardware_text(server.hardware or run.manifest.hardware) for server in run.servers)
    facts = {
        "Engines": [server.settings.version for server in run.servers if server.settings],
        "Hardware": list(machines),
        "Time": [spent.removeprefix("time: ")] if (spent := time_spent.line(run)) else [],
        "Prompts": [f"{name} = {label}" for name, label in names.prompt_sets(run.servers).items()],
    }
    lines = [f"- {title}: {code_span('; '.join(dict.fromkeys(values)))}" for title, values in facts.items() if values]
    boots = plural(sum(len(server.boots) for server in run.servers), "boot")
    yield "\n".join(["### This run\n", f"- Recorded {code_span(run.manifest.started)}, with {boots}", *lines])


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows))


def _mark(status: str) -> str:
    return "" if status == "same" else f"**{status}**" if status in (*names.WORST_FIRST[:3], "fixed") else status


def _values(row: Compared) -> list[str]:
    values = row.approved, row.now
    return [code_span(each) if isinstance(each, str) else metric_text(row.metric, round(each, 2)) for each in values]


def _change(row: Compared) -> str:
    if isinstance(row.approved, str) or isinstance(row.now, str) or not row.approved:
        return ""
    interval = " [{:+.0%}, {:+.0%}]".format(*(end - 1 for end in row.ratio_interval)) if row.ratio_interval else ""
    return f"{row.now / row.approved - 1:+.0%}{interval}"
