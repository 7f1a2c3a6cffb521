"""Which requests met the limits, how many that is a second, and the interval of a ratio of two such figures."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from specconform._evidence.traffic import Reply
from specconform.checks._shared.serving import decoding
from specconform.checks._shared.statistics import Estimate, student_t
from specconform.checks.goodput.evidence import RateSample
from specconform.checks.goodput.settings import Slo

HELD_SHARE = 0.9  # of a rate, served within the limits
LARGEST_RATIO = 1000  # keeps an interval that has no upper end finite
_BLOCKS = 8
_BACKLOG = 1.1  # if first tokens take this many times as long to go out as the requests took to come, a queue grew
# Of a count of requests. Without it, a few requests that all met the limits would give an interval of no width.
_LEAST_VARIANCE = 0.5


def first_token(reply: Reply) -> float:
    """A reply that ends at once shows no token, and its user waited until that end."""
    return reply.seconds if reply.first_token is None else reply.first_token


def misses_ttft(reply: Reply, slo: Slo) -> bool:
    return slo.ttft_ms is not None and 1000 * first_token(reply) > slo.ttft_ms


def misses_tpot(reply: Reply, slo: Slo) -> bool:
    tokens, seconds = decoding(reply)
    return slo.tpot_ms is not None and tokens > 0 and 1000 * seconds > slo.tpot_ms * tokens


@dataclass(frozen=True)
class Attainment:
    """One arm at one rate."""

    sample: RateSample
    met: tuple[bool, ...]  # by request, in the order of arrival
    seconds: float

    @classmethod
    def of(cls, sample: RateSample, slo: Slo) -> "Attainment":
        replies = sample.traffic.replies
        met = tuple(not (each.error or misses_ttft(each, slo) or misses_tpot(each, slo)) for each in replies)
        size, seconds = len(replies) // sample.waves, 0.0
        for wave in (slice(start, start + size) for start in range(0, len(replies), size)):
            # Under a loose limit on TTFT, a server that only queues its requests would seem to serve any rate.
            starts = [reply.started + first_token(reply) for reply in itertools.compress(replies[wave], met[wave])]
            spread, arriving = max(starts, default=0) - min(starts, default=0), size / sample.rate
            seconds += spread if spread > _BACKLOG * arriving else arriving
        return cls(sample, met, seconds)

    @property
    def rate(self) -> float:
        return self.sample.rate

    @property
    def count(self) -> int:
        return sum(self.met)

    @property
    def goodput(self) -> float:
        return self.count / self.seconds

    @property
    def held(self) -> bool:
        return round(self.goodput / self.rate, 9) >= HELD_SHARE


def best(attained: Iterable[Attainment]) -> Attainment:
    return max(attained, key=lambda each: (each.goodput, -each.rate))


def bracket(attained: Sequence[Attainment]) -> tuple[float | None, float | None]:
    """The highest rate that was held, and the lowest above it that was not."""
    held = max((each.rate for each in attained if each.held), default=None)
    return held, min((each.rate for each in attained if each.rate > (held or 0)), default=None)


def ratio(ours: Attainment, theirs: Attainment, margins: float = 1) -> Estimate:
    """With Fieller's interval, which stays sound when either arm has few good requests, or none.

    Requests that are near in time share a queue, so the unit is a stretch of time. Both arms have the same bursts in
    the same stretch, which cancel. `margins` widens the interval.
    """
    blocks = min(_BLOCKS, len(ours.met), len(theirs.met))
    parts = [[part.sum() / arm.seconds for part in np.array_split(np.array(arm.met), blocks)] for arm in (ours, theirs)]
    least = np.diag([_LEAST_VARIANCE / arm.seconds**2 for arm in (ours, theirs)])
    (top, both), (_, bottom) = ((margins * student_t(blocks - 1)) ** 2 * (blocks * np.cov(parts) + least)).tolist()
    x, y = ours.goodput, theirs.goodput
    value = min(x / y, LARGEST_RATIO) if y else LARGEST_RATIO if x else 1
    # The ratios r that the data allow have a * r**2 - 2 * b * r + c <= 0.
    a, b, c = y * y - bottom, x * y - both, x * x - top
    root = math.sqrt(max(b * b - a * c, 0))
    low = c / (b + root) if c > 0 else 0
    high = (b + root) / a if a > 0 else LARGEST_RATIO
    return Estimate(value, min(low, value), min(high, LARGEST_RATIO))
