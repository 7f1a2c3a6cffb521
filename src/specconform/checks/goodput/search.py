"""When requests arrive, and which rates are tried to find the highest that a server can hold."""

import math
import random
from collections.abc import Callable, Sequence

from specconform._matrix.profiles import OUTPUT_TOKENS, Sizes
from specconform._matrix.schema import Workload
from specconform.checks.goodput.attainment import Attainment, bracket
from specconform.checks.goodput.evidence import RateSample
from specconform.checks.goodput.settings import MOST_DOUBLINGS, REQUESTS_PER_RATE, RESOLUTION, SECONDS_PER_RATE, Slo

_LONGEST = 6  # times the profile's seconds, for long replies or a low rate
_FEWEST_REQUESTS = 8


def arrivals(seed: int, workload: str, rate: float, count: int) -> list[float]:
    """A Poisson process, scaled to have exactly this rate. Every rate gets the same bursts, faster or slower."""
    rng = random.Random(f"{seed} {workload}")
    gaps = [rng.expovariate(1) for _ in range(count)]
    scale, due = count / rate / sum(gaps), [0.0]
    for gap in gaps[:-1]:
        due.append(due[-1] + gap * scale)
    return due


def request_count(workload: Workload, sizes: Sizes, rate: float) -> int:
    """In one wave of a workload's turns."""
    if workload.requests:  # a rate above the matrix's own lasts as long as those, or it would be a single burst
        return round(workload.requests * max(1, rate / max(workload.rate or [rate])))
    if workload.seconds:
        return max(_FEWEST_REQUESTS, round(rate * workload.seconds))
    usual, (fewest, most) = sizes.of(SECONDS_PER_RATE), sizes.of(REQUESTS_PER_RATE)
    # The load takes as long as a reply to build up.
    tokens = workload.output_tokens or workload.request.get("max_tokens", 0)
    seconds = min(max(usual, usual * tokens / (2 * sizes.of(OUTPUT_TOKENS)), fewest / rate), _LONGEST * usual)
    return min(max(_FEWEST_REQUESTS, round(rate * seconds / min(workload.turns, 2))), most)


def sweep(
    send: Callable[[float], RateSample],
    first_rates: Sequence[float],
    slo: Slo,
    sizes: Sizes,
    in_vain: Callable[[], bool] = lambda: False,
) -> None:
    """Two servers that start from the same rates are sent the same ones, until one holds a rate and one does not."""
    attained = [Attainment.of(send(rate), slo) for rate in first_rates]
    reach = 2 ** sizes.of(MOST_DOUBLINGS)
    while not in_vain():
        match bracket(attained):
            case float(held), None if held < reach * max(first_rates):
                rate = 2 * held
            case None, float(lost) if lost * reach > min(first_rates) and _overlapped(attained):
                rate = lost / 2
            case float(held), float(lost) if lost / held > sizes.of(RESOLUTION):
                rate = float(f"{math.sqrt(held * lost):.3g}")
            case _:
                return
        attained.append(Attainment.of(send(rate), slo))


def _overlapped(attained: Sequence[Attainment]) -> bool:
    """Whether a lower rate might help. It cannot once requests run alone, and it takes twice as long."""
    lowest = min(attained, key=lambda each: each.rate)
    return lowest.count > 0 or sum(reply.seconds for reply in lowest.sample.traffic.replies) > lowest.seconds
