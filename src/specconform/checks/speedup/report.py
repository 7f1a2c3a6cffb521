"""The speed-up tables, the advice and the serving benchmark's CSV file."""

from specconform._evidence.verdict import Metrics, Result
from specconform.checks._shared.reporting import Attachment, CheckReport, FinishedRun, Grid, Trend, value_range
from specconform.checks._shared.suggestions import floors_by_workload
from specconform.checks.speedup import advice, page, payoff, tables


def _is_in_tables(result: Result) -> bool:
    return result.level == "warn" and "speedup" in result.metrics


def _latency_grid(metrics: Metrics) -> tuple[Grid, Metrics] | None:
    rest = {
        name: each for name, each in metrics.items() if name.removeprefix("baseline_") not in tables.LATENCY_METRICS
    }
    return (tables.latencies(metrics), rest) if "e2e_mean_ms" in metrics else None


def _attachments(run: FinishedRun) -> dict[str, Attachment]:
    found = {
        "speed": Attachment("Does speculation pay?", page.build(run) or "", "text/html", "html"),
        "serving": Attachment("serving.csv", tables.serving_csv(run) or "", "text/csv", "csv"),
    }
    return {name: attachment for name, attachment in found.items() if attachment.body}


REPORT = CheckReport(
    headline=lambda results: value_range(results, "speedup", "x"),
    trends={"speedup": Trend("speed-up", "x")},
    metric_grid=_latency_grid,
    suggest=lambda results: floors_by_workload(results, "speedup", "min_ratio"),
    tables=lambda run: (*tables.speedups(run), *tables.by_length(run), *tables.drafters_against_quants(run)),
    is_in_tables=_is_in_tables,
    advice=advice.lines,
    payoffs=payoff.answers,
    attachments=_attachments,
)
