"""One HTML page on whether speculation pays, for Allure to carry beside the tests."""

import base64
from collections.abc import Mapping
from html import escape
from typing import TYPE_CHECKING

from specconform.checks._shared.plotting import BASELINE_COLOUR, as_png, new_figure
from specconform.checks._shared.reporting import FinishedRun, Grid, load_text, metric_label, metric_text
from specconform.checks._shared.statistics import Estimate
from specconform.checks.speedup import advice, tables
from specconform.checks.speedup.ranking import DraftGroup, draft_groups

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_STYLE = (
    "body{font:14px sans-serif;background:#fff;color:#222}table{border-collapse:collapse;margin:1em 0}"
    "td,th{border-bottom:1px solid #ddd;padding:.3em .8em;text-align:left;white-space:nowrap}"
)


def build(run: FinishedRun) -> str | None:
    timed = [group for group in draft_groups(run) if group.loads]
    if not timed:
        return None
    parts = [f"<meta charset=utf-8><style>{_STYLE}</style><h2>Advice</h2><ul>"]
    parts += [*(f"<li>{escape(line)}</li>" for line in advice.lines(run)), "</ul>"]
    parts += map(
        _table, (*tables.speedups(run), *tables.by_length(run, every_load=True), *tables.drafters_against_quants(run))
    )
    for group in timed:
        png = base64.b64encode(_plot(group)).decode()
        parts.append(f'<h2>{escape(group.group)}</h2><img alt="speed-up" src="data:image/png;base64,{png}">')
        for each in group.drafts:
            columns = [result.metrics for result in each.speeds.values()]
            rows = [
                [metric_label(name), *(metric_text(name, column.get(name, "-")) for column in columns)]
                for name in tables.SERVING
            ]
            parts += [_table(Grid([each.name, *(load_text(*load) for load in each.speeds)], rows))]
    return "\n".join(parts)


def _table(grid: Grid) -> str:
    rows = [("th", grid.header), *(("td", row) for row in grid.rows)]
    cells = ("".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) for tag, row in rows)
    return f"<table>{''.join(f'<tr>{row}</tr>' for row in cells)}</table>"


def _plot(group: DraftGroup) -> bytes:
    """By concurrency on the workload with the longest ladder, and by k at each workload's lowest concurrency."""
    figure, (by_load, by_k) = new_figure(2)
    workloads = [workload for workload, _ in group.loads]
    busiest = max(workloads, key=workloads.count)
    for each in group.drafts:
        ratios = {load[1]: group.speedups(load).get(each.name) for load in group.loads if load[0] == busiest}
        _series(by_load, each.name, ratios)
    for workload in dict.fromkeys(workloads):
        at_lowest = group.speedups(min(load for load in group.loads if load[0] == workload))
        for number, draft in enumerate(dict.fromkeys(each.case.draft_name for each in group.drafts)):
            ratios = {each.case.k: at_lowest.get(each.name) for each in group.drafts if each.case.draft_name == draft}
            _series(by_k, f"{draft}, {workload}", ratios, marker="os^Dv"[number % 5])
    by_load.set_xscale("log", base=2)
    for axes, label, ticks in (
        (by_load, f"concurrency, on {busiest}", {load[1] for load in group.loads if load[0] == busiest}),
        (by_k, "k", {each.case.k for each in group.drafts}),
    ):
        axes.axhline(1, color=BASELINE_COLOUR, linestyle="--")
        axes.set_xticks(sorted(ticks), list(map(str, sorted(ticks))))
        axes.set(xlabel=label, ylabel="speed-up", ylim=(0, 1.1 * axes.get_ylim()[1]))
    figure.set_figheight(4)
    figure.subplots_adjust(top=0.72, bottom=0.13)
    return as_png(figure, columns=2)


def _series(axes: "Axes", label: str, ratios: Mapping[int, Estimate | None], marker: str = "o") -> None:
    if known := {place: ratio for place, ratio in ratios.items() if ratio}:
        values = [ratio.value for ratio in known.values()]
        below = [max(0, ratio.value - ratio.low) for ratio in known.values()]
        above = [min(max(0, ratio.high - ratio.value), ratio.value) for ratio in known.values()]
        axes.errorbar(list(known), values, [below, above], marker=marker, markersize=4, capsize=3, label=label)
