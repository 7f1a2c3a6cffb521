"""What a check adds to the terminal summary and the Allure report."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from specconform._base.wording import size
from specconform._evidence.run import Arms, Manifest, ServerRecord
from specconform._evidence.verdict import Metric, Metrics, Result, Verdict
from specconform._matrix.matrix import Case, Matrix
from specconform.checks._shared.statistics import Estimate


@dataclass(frozen=True)
class FinishedRun:
    matrix: Matrix
    manifest: Manifest
    verdict: Verdict
    servers: Sequence[ServerRecord]


def load_text(workload: str, concurrency: int) -> str:
    return workload + (f" at {concurrency}" if concurrency > 1 else "")


def metric_label(name: str) -> str:
    return name.removesuffix("_bytes").replace("_per_s", "/s").replace("_", " ")


def metric_text(name: str, value: Metric) -> str:
    if isinstance(value, list):
        return (" to " if name.endswith("_interval") else ", ").join(metric_text(name, item) for item in value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float) and name.endswith("_bytes"):
        return size(value)
    return f"{value:,}" if isinstance(value, int) else f"{value:,g}" if isinstance(value, float) else str(value)


@dataclass(frozen=True)
class Grid:
    header: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class Attachment:
    name: str
    body: str | bytes
    media_type: str = "text/plain"
    extension: str = "txt"


def estimate(result: Result, name: str) -> Estimate | None:
    value, interval = result.metrics.get(name), result.metrics.get(f"{name}_interval")
    return Estimate(value, *interval) if isinstance(value, int | float) and isinstance(interval, list) else None


def number(result: Result | None, name: str) -> float | None:
    return value if result and isinstance(value := result.metrics.get(name), int | float) else None


class Trend(NamedTuple):
    """A metric that Allure charts from run to run."""

    title: str
    unit: str
    better: Literal["higher", "lower"] = "higher"
    scale: float = 1


class Payoff(NamedTuple):
    """Whether speculation pays in these cases."""

    answer: str  # yes, in part, not clearly, no, or not measured
    evidence: str
    cases: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class CheckReport:
    # Of one case:
    headline: Callable[[Sequence[Result]], str] = lambda _: ""  # beside the verdict in the terminal's table
    plot: Callable[[Case, Arms[Any, Any]], Attachment | None] = lambda *_: None
    trends: Mapping[str, Trend] = field(default_factory=dict)
    by_workload: str | None = None  # a trend that the terminal shows for every workload, with its interval
    metric_grid: Callable[[Metrics], tuple[Grid, Metrics] | None] = lambda _: None  # and the metrics that it leaves
    suggest: Callable[[Sequence[Result]], Iterable[str]] = lambda _: ()  # limits that these green results meet
    # Of the whole run:
    tables: Callable[[FinishedRun], Iterable[Grid]] = lambda _: ()
    is_in_tables: Callable[[Result], bool] = lambda _: False  # so its warning needs no line of its own
    advice: Callable[[FinishedRun], Iterable[str]] = lambda _: ()
    payoffs: Callable[[FinishedRun], Iterable[Payoff]] = lambda _: ()
    attachments: Callable[[FinishedRun], Mapping[str, Attachment]] = lambda _: {}  # by the start of a file name


def value_range(results: Sequence[Result], metric: str, unit: str = "") -> str:
    values = sorted(value for result in results if isinstance(value := result.metrics.get(metric), float))
    return " to ".join(dict.fromkeys(f"{value:.2f}{unit}" for value in values[:1] + values[-1:]))
