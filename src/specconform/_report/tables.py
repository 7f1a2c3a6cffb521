"""Tables of a whole run, as plain cells that each report lays out in its own way."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass

from specconform._checks.serving import LATENCIES, STATISTICS
from specconform._evidence.verdict import Figures
from specconform._report import advice, names
from specconform._report.speeds import Contender, Load, fields, number
from specconform._report.whole import WholeRun

_THROUGHPUTS = ("requests_per_s", "input_tokens_per_s", "output_tokens_per_s")
LATENCY_FIGURES = tuple(f"{latency}_{statistic}_ms" for latency in LATENCIES for statistic in STATISTICS)
SERVING = ("requests", "reached", *_THROUGHPUTS, *LATENCY_FIGURES, "accept_length")


@dataclass(frozen=True)
class Grid:
    header: list[str]
    rows: list[list[str]]


def speedups(run: WholeRun) -> Iterator[Grid]:
    for field in fields(run):
        timed = [each.name for each in field.contenders if each.speeds]
        rows = [
            [
                names.load_text(*load),
                *(str(field.speedups(load).get(name, "-")) for name in timed),
                advice.choice(field.best(load)),
            ]
            for load in field.loads
        ]
        if rows:
            yield Grid([f"speed-up, {field.group}", *timed, "best"], rows)


def drafters_against_quants(run: WholeRun) -> Iterator[Grid]:
    """For each engine that ran several models, on the first workload."""
    engines: dict[str, list[Contender]] = {}
    for field in fields(run):
        for each in field.contenders:
            if each.speeds:
                engines.setdefault(each.case.engine_name, []).append(each)
    for engine, contenders in engines.items():
        load = next(iter(contenders[0].speeds))
        cells = {(each.name, each.case.model_name): _worth(each, load) for each in contenders}
        drafts, models = (list(dict.fromkeys(axis)) for axis in zip(*cells, strict=True))
        if len(models) > 1:
            rows = [[draft, *(cells.get((draft, model), "-") for model in models)] for draft in drafts]
            yield Grid([f"{engine}, {names.load_text(*load)}", *models], rows)


def _worth(contender: Contender, load: Load) -> str:
    shown = {
        "speedup": "{:.2f}x",
        "output_tokens_per_s": "{:,.0f} tokens/s",
        "accept_rate": "{:.0%} accepted",
        "break_even_rate": "breaks even at {:.0%}",
    }
    values = {form: number(contender.speeds.get(load), name) for name, form in shown.items()}
    return ", ".join(form.format(value) for form, value in values.items() if value is not None) or "-"


def latencies(figures: Figures) -> Grid:
    """The two arms of one speed-up."""
    rows = [
        [f"{latency.upper()}, {arm}"]
        + [names.figure_text("", figures.get(f"{prefix}{latency}_{statistic}_ms", "-")) for statistic in STATISTICS]
        for latency in LATENCIES
        for arm, prefix in (("speculative", ""), ("baseline", "baseline_"))
    ]
    return Grid(["Latency in ms", "Mean", "Median", "P90", "P99"], rows)


def serving_csv(run: WholeRun) -> str | None:
    """No cell can be read as a formula: names begin with a letter or a digit, and the rest are numbers."""
    rows = [
        [result.case, arm, result.workload, result.concurrency]
        + [result.figures.get(prefix + name) for name in (*SERVING, "speedup")]
        + list(interval if isinstance(interval := result.figures.get(f"{prefix}speedup_interval"), list) else ("", ""))
        for result in run.verdict.results
        for arm, prefix in (("speculative", ""), ("baseline", "baseline_"))
        if result.check == "speedup" and f"{prefix}output_tokens_per_s" in result.figures
    ]
    text = io.StringIO()
    header = ["case", "arm", "workload", "concurrency", *SERVING, "speedup", "speedup_low", "speedup_high"]
    csv.writer(text, lineterminator="\n").writerows([header, *rows])
    return text.getvalue() if rows else None
