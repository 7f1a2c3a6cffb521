"""Both arms' goodput at each rate, and the highest rate that each holds."""

from collections.abc import Iterator

from specconform._evidence.verdict import Metrics, Result
from specconform.checks._shared.contention import CONTENTION
from specconform.checks._shared.reporting import CheckReport, FinishedRun, Grid, Trend, estimate, number, value_range

_ARMS = {"speculative": "", "baseline": "baseline_"}
_COLUMNS = {
    "rates": "Sent/s",
    "goodput_by_rate": "Within limits/s",
    "ttft_p90_ms_by_rate": "TTFT P90, ms",
    "tpot_p90_ms_by_rate": "TPOT P90, ms",
    "requests_by_rate": "Requests",
}


def highest_rate(result: Result, prefix: str = "") -> str:
    held, lost = number(result, f"{prefix}highest_rate"), number(result, f"{prefix}highest_rate_below")
    if held is None:
        return "-"
    return f"at least {held:g}" if not lost else f"{held:g} to {lost:g}" if held else f"under {lost:g}"


def _tables(run: FinishedRun) -> Iterator[Grid]:
    rows = [
        [
            f"{result.case}, {result.workload}",
            *(f"{number(result, f'{prefix}goodput'):.3g}" for prefix in _ARMS.values()),
            str(estimate(result, "goodput_ratio") or "-"),
            *(highest_rate(result, prefix) for prefix in _ARMS.values()),
        ]
        for result in run.verdict.results
        if result.check == "goodput" and "baseline_goodput" in result.metrics and CONTENTION not in result.metrics
    ]
    if rows:
        yield Grid(["goodput, requests/s", "speculative", "baseline", "ratio", "highest rate", "baseline's"], rows)


def _by_rate(metrics: Metrics) -> tuple[Grid, Metrics] | None:
    rows = []
    for arm, prefix in _ARMS.items():
        columns = [column for name in _COLUMNS if isinstance(column := metrics.get(prefix + name), list)]
        rows += [(values, arm) for values in zip(*columns, strict=True)]
    rows.sort(key=lambda row: row[0][0])
    grid = Grid(["Arm", *_COLUMNS.values()], [[arm, *(f"{value:,.4g}" for value in values)] for values, arm in rows])
    rest = {name: value for name, value in metrics.items() if name.removeprefix("baseline_") not in _COLUMNS}
    return (grid, rest) if rows else None


REPORT = CheckReport(
    headline=lambda results: value_range(results, "goodput_ratio", "x"),
    trends={"goodput": Trend("goodput", " requests/s")},
    metric_grid=_by_rate,
    tables=_tables,
)
