"""A metric in the approved run and in this one, with an interval for their ratio."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from specconform.checks._shared.statistics import Estimate, jackknife_margin

# A matrix makes dozens of comparisons, so a drop must be well over its 95% margin before it counts.
_SURE_MARGINS = 2
_MARGINS_FOR_99 = 1.2
_MOST_MARGIN = 10  # keeps an interval that says nothing finite

Column = Sequence[float]
Ratio = tuple[list[Column], list[Column]]  # the product of these columns' sums, over the product of those


@dataclass(frozen=True)
class Measure:
    metric: str
    old: float
    new: float
    gates: bool = False
    interval: Estimate | None = None  # of new over old
    sure: bool = True  # that the difference is not noise
    relative_margin: float = 0  # the interval's margin, as a share of the ratio
    same_text: bool = False
    steady: bool = False  # so little moved by chance that a large drop is no pass even if it may be noise
    lower_is_better: bool = False
    any_drop: bool = False
    least_drop: float = 0  # that fails, whatever max_drop
    headline: bool = False  # a pass says what drop in it would have been seen
    timed: bool = False  # it drifts from boot to boot, so it is also averaged over all loads
    code: str | None = None  # of the finding, unless that is named after the check

    @property
    def loss(self) -> float:
        """The share by which it got worse."""
        change = self.new / self.old - 1
        return change if self.lower_is_better else -change

    def smallest_drop(self, max_drop: float) -> float:
        """The minimum detectable drop: one that would fail 99 times in 100."""
        line = min(1 - max(max_drop, self.least_drop), math.exp(-_SURE_MARGINS * self.relative_margin))
        return 1 - line * math.exp(-_MARGINS_FOR_99 * self.relative_margin)


class Unpaired(Exception):
    """The runs have too few prompts in common."""


def paired(metric: str, old: Ratio, new: Ratio, least_margin: float = 0) -> Iterator[Measure]:
    """Row i of every column is the same prompts. The jackknife leaves out one row at a time."""
    then, now = _with_and_without_each(old), _with_and_without_each(new)
    if then[0] <= 0:
        return
    ratios = np.divide(now, then, out=np.full_like(now, now[0] / then[0]), where=then > 0)
    value, margin = float(ratios[0]), jackknife_margin(ratios[1:])
    # On a log scale, where a ratio's noise does not shrink with the ratio.
    relative_margin = min(max(margin / value, least_margin), _MOST_MARGIN) if value else 0
    yield measure_of(metric, float(then[0]), float(now[0]), relative_margin)


def measure_of(metric: str, old: float, new: float, relative_margin: float) -> Measure:
    ratio = new / old
    interval = Estimate(ratio, ratio * math.exp(-relative_margin), ratio * math.exp(relative_margin))
    sure = ratio == 0 or abs(math.log(ratio)) > _SURE_MARGINS * relative_margin
    return Measure(metric, old, new, interval=interval, sure=sure, relative_margin=relative_margin)


def _with_and_without_each(ratio: Ratio) -> np.ndarray[tuple[int], np.dtype[np.float64]]:
    top, bottom = (np.prod([sum(c) - np.array([0, *c], float) for c in columns], axis=0) for columns in ratio)
    return np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0)  # type: ignore[no-any-return]
