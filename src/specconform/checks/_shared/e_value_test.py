"""An e-value test of whether events came as often as their probabilities say. It holds for few and dependent events.

The e-value is a running product of likelihood ratios. If the probabilities are right, it reaches 1,000 with a chance of
at most 1 in 1,000 (Ville's inequality), however each event depends on those before it.
"""

import math
from collections.abc import Sequence, Sized
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from specconform.checks._shared.statistics import DETECTION

FALSE_ALARMS = 1e-3  # of `too_often` and `too_seldom` together
# Stated log-odds may be off by this much, for the noise between two ways of computing them.
LEAST_ODDS_ERROR = 0.1
# The alternative hypotheses, as errors in the log-odds. The e-value is the mean over these, and over the series.
_SHIFTS = np.array([[0.5], [1], [2], [4], [8]])
_SUREST = 1e-4

Event = tuple[float, bool]  # its chance, and whether it happened


def too_often(series: Sequence[Sequence[Event]], odds_error: float = LEAST_ODDS_ERROR) -> bool:
    """Whether the events of any of these series happened more often than they should."""
    outcomes = (np.array([happened for _, happened in events], bool) for events in series)
    gains = [_log_gains(events, each, odds_error).sum(axis=1) for events, each in zip(series, outcomes, strict=True)]
    return bool(np.logaddexp.reduce(np.concatenate(gains)) >= _goal(series))


def too_seldom(series: Sequence[Sequence[Event]], odds_error: float = LEAST_ODDS_ERROR) -> bool:
    return too_often([[(1 - chance, not happened) for chance, happened in events] for events in series], odds_error)


def leaning(events: Sequence[Event], sign: int, odds_error: float) -> NDArray[np.float64]:
    """The log e-value of each alternative in which the events come too often (`sign` 1), or too seldom (-1)."""
    events = events if sign > 0 else [(1 - chance, not happened) for chance, happened in events]
    return np.asarray(_log_gains(events, np.array([happened for _, happened in events], bool), odds_error).sum(axis=1))


def is_rare(leanings: Sequence[NDArray[np.float64]], false_alarms: float) -> bool:
    """Of series whose odds have errors of their own: each by itself, and all together. Both signs share the alarms."""
    gains = [*leanings, np.sum(leanings, axis=0)]
    return bool(leanings) and bool(np.logaddexp.reduce(np.concatenate(gains)) >= _goal(gains, false_alarms))


def smallest_excess(series: Sequence[Sequence[Event]], odds_error: float = LEAST_ODDS_ERROR) -> float | None:
    """The smallest share of the first series that, made certain, `too_often` would hardly ever miss."""
    chances = np.array([min(chance, 1) for chance, _ in series[0]])
    won, lost = (_log_gains(series[0], np.full(len(chances), happened), odds_error) for happened in (True, False))
    for percent in range(5, 101, 5):
        true = 1 - (1 - chances) * (1 - percent / 100)
        mean = (true * won + (1 - true) * lost).sum(axis=1)
        spread = np.sqrt((true * (1 - true) * (won - lost) ** 2).sum(axis=1))
        if (mean - NormalDist().inv_cdf(DETECTION) * spread).max() >= _goal(series):
            return percent / 100
    return None


def _goal(series: Sized, false_alarms: float = FALSE_ALARMS) -> float:
    return math.log(2 * len(series) * len(_SHIFTS) / false_alarms)


def _log_gains(events: Sequence[Event], happened: NDArray[np.bool_], odds_error: float) -> NDArray[np.float64]:
    """The log likelihood ratio for each shift and event."""
    chances = np.clip([chance for chance, _ in events], _SUREST, 1 - 1e-12)
    odds, signs = np.log(chances / (1 - chances)) + odds_error, np.where(happened, 1, -1)
    return np.asarray(np.logaddexp(0, -signs * odds) - np.logaddexp(0, -signs * (odds + _SHIFTS)))
