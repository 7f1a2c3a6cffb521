"""Intervals. Tokens in one request are correlated, so the request is always the unit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

import numpy as np
from numpy.typing import NDArray

CONFIDENCE = 0.95
DETECTION = 0.99
SLOWER_BOOT = 0.9  # a timing may differ this much on another boot, which no interval shows
_RESAMPLES = 2000
_LOOP_WINDOW = 1024
_FEWEST_FOR_A_LINE = 6
_BAD_LUCK = 1e-4
_CLEAR_ODDS_RATIO = 2
_CLEAR_P_VALUE = 0.02


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float

    def at_least(self, floor: float) -> Literal["pass", "fail", "inconclusive"]:
        return "pass" if self.low >= floor else "fail" if self.high < floor else "inconclusive"

    def clearly_under(self, floor: float) -> float:
        """The largest value that this test reliably rejects: one more margin below the floor."""
        return floor * self.low / self.value if self.value else 0

    def within(self, low: float, high: float) -> "Estimate":
        """With the interval cut to the values that are possible."""
        return Estimate(self.value, min(max(self.low, low), self.value), max(min(self.high, high), self.value))

    def shifted(self, by: float) -> "Estimate":
        return Estimate(self.value + by, self.low + by, self.high + by)

    @property
    def interval(self) -> list[float]:
        return [round(self.low, 4), round(self.high, 4)]

    def __str__(self) -> str:
        return f"{self.value:.2f} [{self.low:.2f}, {self.high:.2f}]"


def student_t(degrees: int) -> float:
    """The two-sided critical value at CONFIDENCE, by the Cornish-Fisher expansion where no closed form exists."""
    p = (1 + CONFIDENCE) / 2
    if degrees == 1:
        return math.tan(math.pi * (p - 0.5))
    if degrees == 2:
        return (2 * p - 1) / math.sqrt(2 * p * (1 - p))
    z = NormalDist().inv_cdf(p)
    terms = (z, (z**3 + z) / 4, (5 * z**5 + 16 * z**3 + 3 * z) / 96, (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384)
    return float(sum(term / degrees**power for power, term in enumerate(terms)))


def jackknife_margin(leaving_one_out: NDArray[np.float64]) -> float:
    """Half the interval of a statistic, from its values with each unit left out in turn."""
    degrees = len(leaving_one_out) - 1
    return student_t(degrees) * math.sqrt(degrees * leaving_one_out.var())


def ratio_of_sums(numerators: Sequence[float], denominators: Sequence[float]) -> Estimate:
    """With a jackknife interval, which unlike a bootstrap does not come out too narrow on a few requests."""
    pairs = np.array([(top, bottom) for top, bottom in zip(numerators, denominators, strict=True) if bottom > 0], float)
    top, bottom = pairs.sum(axis=0)
    value = float(top / bottom)
    if len(pairs) < 2:
        return Estimate(value, -math.inf, math.inf)
    margin = jackknife_margin((top - pairs[:, 0]) / (bottom - pairs[:, 1]))
    return Estimate(value, value - margin, value + margin)


def ratio_of_rates(ours: Sequence[tuple[float, float]], theirs: Sequence[tuple[float, float]]) -> Estimate:
    """Of two rates, each given as pairs of a count and its seconds, over the units that both have.

    The jackknife leaves a unit out of both at once, so what a prompt costs on either side cancels.
    """
    units = np.array([(*one, *other) for one, other in zip(ours, theirs, strict=False)], float)

    def log_ratio(sums: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray(np.log(np.maximum(sums, 1e-9)) @ [1, -1, -1, 1])

    value = float(log_ratio(units.sum(axis=0)))
    if len(units) < 2:
        return Estimate(math.exp(value), 0, math.inf)
    margin = jackknife_margin(log_ratio(units.sum(axis=0) - units))
    return Estimate(math.exp(value), math.exp(value - margin), math.exp(min(value + margin, 50)))


def bootstrap_throughput(counts: Sequence[int], seconds: Sequence[float], few: int) -> Estimate:
    """Tokens a second, and the range in which that falls for `few` requests drawn from these."""
    picks = np.random.default_rng(0).integers(len(counts), size=(_RESAMPLES, few))
    rates = np.asarray(counts)[picks].sum(axis=1) / np.asarray(seconds)[picks].sum(axis=1)
    low, high = np.quantile(rates, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return Estimate(sum(counts) / sum(seconds), float(low), float(high))


def covariate_adjust(
    values: Sequence[float], covariates: Sequence[float], others: Sequence[float]
) -> NDArray[np.float64]:
    """Adjust the values by linear regression to the mean covariate of `others`.

    If that mean is higher than luck explains, the values stay as they are, so that the difference shows.
    """
    y, x = np.asarray(values, float), np.asarray(covariates, float)
    if len(x) < _FEWEST_FOR_A_LINE or not x.std():
        return y
    gap = np.mean(others) - x.mean()
    if gap > NormalDist().inv_cdf(1 - _BAD_LUCK) * x.std(ddof=1) * math.sqrt(1 / len(others) + 1 / len(x)):
        return y
    slope = float(np.clip(np.polyfit(x, y, 1)[0], 0, y.mean() / x.mean()))  # at most in proportion
    # A fitted line lies closer to its own points than to new ones.
    scatter = (y - y.mean() - slope * (x - x.mean())) * math.sqrt((len(x) - 1) / (len(x) - 2))
    return np.asarray(np.maximum(y.mean() + slope * gap + scatter, y.min() / 2))


def detectable_rate(chances: int) -> str:
    """How often a fault must strike for that many chances to show it, 99 times in 100."""
    share = 1 - (1 - DETECTION) ** (1 / max(chances, 1))
    return f"1 in {int(1 / share):,}" if share <= 1 / 2 else f"{math.ceil(100 * share)} in 100"


def poisson_limit(expected: float, false_alarms: float) -> int:
    """The smallest count that is exceeded with at most that probability."""
    count, covered = 0, math.exp(-expected)
    while covered < 1 - false_alarms:
        count += 1
        covered += math.exp(count * math.log(expected) - expected - math.lgamma(count + 1))
    return count


def clearly_more(count: int, of: int, other: int, other_of: int) -> bool:
    """Whether `count` in `of` has at least twice the odds of `other` in `other_of`, and chance does not explain it.

    Chance is judged by Fisher's exact test. The odds must double too, since faults come in clusters.
    """
    of, other_of = max(of, count), max(other_of, other)
    if count * (other_of - other) < _CLEAR_ODDS_RATIO * other * (of - count):
        return False
    both = count + other
    ways = (_log_choose(of, n) + _log_choose(other_of, both - n) for n in range(count, min(of, both) + 1))
    return sum(math.exp(each - _log_choose(of + other_of, both)) for each in ways) <= _CLEAR_P_VALUE


def _log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


def loops(tokens: Sequence[int]) -> bool:
    """Whether the last half of a text, at least, is one stretch repeated three times or more."""
    if len(tokens) < 16:
        return False
    tokens = tokens[-_LOOP_WINDOW:]
    for period in range(1, len(tokens) // 3 + 1):
        tail = tokens[-max(len(tokens) // 2, 3 * period) :]
        if tail[period:] == tail[:-period]:
            return True
    return False
