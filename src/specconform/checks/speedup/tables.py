"""Tables of a whole run, as plain cells that each report lays out in its own way."""

import csv
import io
import re
from collections.abc import Iterator

from specconform._evidence.verdict import Metrics, Result
from specconform.checks._shared.reporting import FinishedRun, Grid, load_text, metric_text, number
from specconform.checks._shared.serving import LATENCIES, STATISTICS
from specconform.checks.speedup import advice
from specconform.checks.speedup.ranking import DraftResults, Load, draft_groups

_THROUGHPUTS = ("requests_per_s", "input_tokens_per_s", "output_tokens_per_s")
LATENCY_METRICS = tuple(f"{latency}_{statistic}_ms" for latency in LATENCIES for statistic in STATISTICS)
SERVING = ("requests", "reached", *_THROUGHPUTS, *LATENCY_METRICS, "accept_length")
_LATER_COLUMNS = ("ttft_speedup", "decode_speedup", "cache_hit_rate", "thinking_share")
_BY_LENGTH = re.compile(r"((up_to|at)_(\d+)_)(ttft_|decode_)?speedup")


def speedups(run: FinishedRun) -> Iterator[Grid]:
    for group in draft_groups(run):
        timed = [each.name for each in group.drafts if each.speeds]
        rows = []
        for load in group.loads:
            ratios = (str(group.speedups(load).get(name, "-")) for name in timed)
            rows.append([load_text(*load), *ratios, advice.choice(group.best(load))])
        if rows:
            yield Grid([f"speed-up, {group.group}", *timed, "best"], rows)


def by_length(run: FinishedRun, *, every_load: bool = False) -> Iterator[Grid]:
    """The first token and decoding apart. By default, only for the loads that have several lengths, or turns."""
    for draft in (draft for group in draft_groups(run) for draft in group.drafts):
        rows: list[list[str]] = []
        for load, result in draft.speeds.items():
            own, workload = list(_rows_by_length(result)), run.matrix.workloads.get(load[0])
            rows += own if every_load or len(own) > 1 or (workload and workload.turns > 1) else ()
        if rows:
            header = "prompt tokens", "speed-up", "of TTFT", "of decoding", "cache hits", "baseline's"
            yield Grid([f"speed-up, {draft.case.id}", *header], rows)


def _rows_by_length(result: Result) -> Iterator[list[str]]:
    def cells(prefix: str, *names: str, form: str = "{:.2f}") -> list[str]:
        return ["-" if (value := number(result, prefix + name)) is None else form.format(value) for name in names]

    found = (match for name in result.metrics if (match := _BY_LENGTH.fullmatch(name)))
    lengths = {match[1]: f"{'up to ' * (match[2] == 'up_to')}{int(match[3]):,}" for match in found}
    for prefix, length in ({"": "all"} | lengths).items():
        hits = cells(prefix, "cache_hit_rate", "baseline_cache_hit_rate", form="{:.0%}")
        yield [load_text(*result.test.load), length, *cells(prefix, "speedup", "ttft_speedup", "decode_speedup"), *hits]


def drafters_against_quants(run: FinishedRun) -> Iterator[Grid]:
    """For each engine that ran several models, on the first workload."""
    engines: dict[str, list[DraftResults]] = {}
    for group in draft_groups(run):
        for each in group.drafts:
            if each.speeds:
                engines.setdefault(each.case.engine_name, []).append(each)
    for engine, drafts in engines.items():
        load = next(iter(drafts[0].speeds))
        cells = {(each.name, each.case.model_name): _worth(each, load) for each in drafts}
        rows_of, models = (list(dict.fromkeys(axis)) for axis in zip(*cells, strict=True))
        if len(models) > 1:
            rows = [[draft, *(cells.get((draft, model), "-") for model in models)] for draft in rows_of]
            yield Grid([f"{engine}, {load_text(*load)}", *models], rows)


def _worth(draft: DraftResults, load: Load) -> str:
    shown = {
        "speedup": "{:.2f}x",
        "output_tokens_per_s": "{:,.0f} tokens/s",
        "accept_rate": "{:.0%} accepted",
        "break_even_rate": "breaks even at {:.0%}",
    }
    values = {form: number(draft.speeds.get(load), name) for name, form in shown.items()}
    return ", ".join(form.format(value) for form, value in values.items() if value is not None) or "-"


def latencies(metrics: Metrics) -> Grid:
    """The two arms of one speed-up."""
    rows = [
        [f"{latency.upper()}, {arm}"]
        + [metric_text("", metrics.get(f"{prefix}{latency}_{statistic}_ms", "-")) for statistic in STATISTICS]
        for latency in LATENCIES
        for arm, prefix in (("speculative", ""), ("baseline", "baseline_"))
    ]
    return Grid(["Latency in ms", "Mean", "Median", "P90", "P99"], rows)


def serving_csv(run: FinishedRun) -> str | None:
    """No cell can be read as a formula: names begin with a letter or a digit, and the rest are numbers."""
    rows = [
        [result.case, arm, result.workload, result.concurrency]
        + [result.metrics.get(prefix + name) for name in (*SERVING, "speedup")]
        + list(interval if isinstance(interval := result.metrics.get(f"{prefix}speedup_interval"), list) else ("", ""))
        + [result.metrics.get(prefix + name) for name in _LATER_COLUMNS]
        for result in run.verdict.results
        for arm, prefix in (("speculative", ""), ("baseline", "baseline_"))
        if result.check == "speedup" and f"{prefix}output_tokens_per_s" in result.metrics
    ]
    text = io.StringIO()
    header = [
        "case",
        "arm",
        "workload",
        "concurrency",
        *SERVING,
        "speedup",
        "speedup_low",
        "speedup_high",
        *_LATER_COLUMNS,
    ]
    csv.writer(text, lineterminator="\n").writerows([header, *rows])
    return text.getvalue() if rows else None
