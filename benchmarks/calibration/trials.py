"""What is tried: healthy runs of the whole gate, and faults of graded size."""

import random
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from benchmarks.calibration import loads, outputs
from benchmarks.calibration.draw import Draw
from benchmarks.calibration.loads import FLOOR
from benchmarks.calibration.runs import Judged, Recorded, compare, grouped, to_confirm
from specconform._evidence.run import Selected
from specconform._evidence.verdict import Result
from specconform._matrix.matrix import REPETITIVE
from specconform.checks._shared import noise

_RESAMPLED: dict[str, Callable[[Draw], Judged]] = {
    "identity": outputs.identity,
    "cold_start": loads.cold_start,
    "acceptance": loads.acceptance,
    "speedup": loads.speedup,
    "memory": loads.memory,
    "sampling": outputs.sampling,
    "logprobs": outputs.logprobs,
    "state": outputs.state,
}
# Without this figure a real test had nothing to judge, and so has nothing to draw from.
_MEASURED = {
    "identity": "flips",
    "cold_start": "baseline_cold_ttft_ms",
    "acceptance": "length",
    "speedup": "speedup",
    "memory": "peak_bytes",
    "sampling": "sampled_tokens",
    "logprobs": "max_error",
    "state": "tokens",
}
_COMPARED = ("acceptance", "speedup")
_FEWEST_REQUESTS = 10


def draws(real: Recorded, check: str, seed: int) -> list[Draw]:
    return [Draw(real, test, seed) for test in real.tests_of(check) if _can_be_drawn_from(real.tests[test].result)]


def _can_be_drawn_from(result: Result) -> bool:
    enough = int(str(result.metrics.get("requests", _FEWEST_REQUESTS))) >= _FEWEST_REQUESTS
    return _MEASURED[result.check] in result.metrics and enough and not result.excused


def whole_gate(cases: Sequence[Recorded], luck: random.Random) -> Iterator[Result]:
    """Every test of every case. Each check takes a real run of its own; one that is not resampled stays as it was."""
    for boots in grouped(cases, lambda each: each.case.draft_name).values():
        for check in dict.fromkeys(test.check for real in boots for test in real.tests):
            real, seed = luck.choice([each for each in boots if each.tests_of(check)]), luck.getrandbits(64)
            again = _healthy(real, check, seed) if check in _RESAMPLED else {}
            yield from (again.get(test, real.tests[test]).result for test in real.tests_of(check))
            if again and check in _COMPARED and _twins(real, check):
                yield _against_a_twin(draws(real, check, seed), again, _RESAMPLED[check])


def _healthy(real: Recorded, check: str, seed: int) -> dict[Selected, Judged]:
    return {draw.test: _RESAMPLED[check](draw) for draw in draws(real, check, seed)}


def _twins(real: Recorded, check: str) -> list[Recorded]:
    """Counts are the same on every boot, so for those a run can be its own twin."""
    return [twin for twin in real.twins if draws(twin, check, 0)] or ([real] if check == "acceptance" else [])


def _against_a_twin(drawn: Sequence[Draw], now: dict[Selected, Judged], make: Callable[[Draw], Judged]) -> Result:
    """A second boot is never the approved run's own."""
    real, check, seed = drawn[0].real, drawn[0].test.check, drawn[0].seed
    twins = _twins(real, check)
    twin, second, *_ = *random.Random(seed).sample(twins, len(twins)), real
    approved = twin.side(_healthy(twin, check, seed))
    slow = to_confirm(approved, real.side(now))
    again = {each.test: make(replace(each, second_boot=second)) for each in drawn if each.test in slow}
    return compare(approved, real.side(now | again))


@dataclass(frozen=True)
class Curve:
    title: str
    check: str
    sizes: dict[str, float]
    trials: int  # of each size, on each set-up
    plant: Callable[[Draw, float], Judged]
    fits: Callable[[Draw], bool] = lambda _: True
    upgrade: bool = False  # `regression` is to see it, against a twin of the run
    target: str = ""  # the size that must be caught 99 times in 100 gets more trials

    def sources(self, cases: Sequence[Recorded]) -> list[Recorded]:
        return [real for real in cases if self._draws(real, 0) and (not self.upgrade or _twins(real, self.check))]

    def attempt(self, real: Recorded, size: float, seed: int) -> Result:
        drawn = self._draws(real, seed)
        if not self.upgrade:
            return self.plant(drawn[0], size).result
        planted = {each.test: self.plant(each, size) for each in drawn}
        return _against_a_twin(drawn, planted, lambda each: self.plant(each, size))

    def _draws(self, real: Recorded, seed: int) -> list[Draw]:
        return list(filter(self.fits, draws(real, self.check, seed)))


@cache
def _tolerance(real: Recorded) -> float:
    """The bulk tolerance, so that a rule that allows for a longer tail gets no larger fault to find.

    Zero if no output differed, so that the baseline never measured its noise.
    """
    scores = real.tests[real.tests_of("identity")[0]].arms.baseline.evidence
    return noise.measure(scores).bulk_tolerance if scores and scores.repeats else 0


def _alone(draw: Draw) -> bool:
    return draw.test.concurrency == 1 and draw.test.workload != REPETITIVE


def _gated_speedup(draw: Draw, drop: float = 0) -> Judged:
    return loads.speedup(draw, drop, near_floor=True)


def _shares(*every: int) -> dict[str, float]:
    return {f"1 in {count:,}": 1 / count for count in every}


def _drops(*percents: int) -> dict[str, float]:
    return {f"{percent}%" if percent else "none": percent / 100 for percent in percents}


def _times(*factors: float) -> dict[str, float]:
    return {f"{factor:g}x": factor for factor in factors}


WRONG_TOKENS = Curve(
    "`identity`: wrong tokens with a regret of twice the tolerance",
    "identity",
    _shares(10_000, 3000, 1000),
    25,
    lambda draw, share: outputs.identity(draw, share, 2 * _tolerance(draw.real)),
    fits=lambda draw: draw.real.profile == "standard" and _tolerance(draw.real) > 0,
    target="1 in 1,000",
)
CURVES = (
    WRONG_TOKENS,
    replace(
        WRONG_TOKENS,
        title="`identity`: 1 wrong token in 1,000, by its regret over the tolerance",
        sizes=_times(0.5, 1, 1.5),
        plant=lambda draw, times: outputs.identity(draw, 1 / 1000, times * _tolerance(draw.real)),
    ),
    Curve(
        "`cold_start`: a slower cold phase",
        "cold_start",
        _times(1.5, 2, 2.5, 3, 4),
        50,
        loads.cold_start,
        target="3x",
    ),
    Curve(
        f"`acceptance`: a drop in accept length, with the floor {1 - FLOOR:.0%} down",
        "acceptance",
        _drops(0, 10, 20, 25, 30),
        50,
        lambda draw, drop: loads.acceptance(draw, drop, near_floor=True),
        fits=_alone,
    ),
    Curve(
        f"`speedup`: a drop in speed-up, with the floor {1 - FLOOR:.0%} down",
        "speedup",
        _drops(0, 10, 20, 25, 30),
        50,
        _gated_speedup,
        fits=_alone,
    ),
    Curve("`memory`: requests that fail on the top rung", "memory", _shares(1000, 300, 100, 50), 100, loads.memory),
    Curve(
        "`sampling`: sampled tokens that are decoded greedily",
        "sampling",
        _drops(10, 30, 50, 70, 100),
        25,
        outputs.sampling,
    ),
    Curve(
        "`logprobs`: every token's log-odds too low, in nats",
        "logprobs",
        {f"{n:g}": n for n in (0.03, 0.1, 0.3, 1)},
        25,
        outputs.logprobs,
    ),
    Curve(
        "`regression`: a drop in accept length",
        "acceptance",
        _drops(0, 5, 10, 15, 20),
        25,
        loads.acceptance,
        upgrade=True,
        target="15%",
    ),
    Curve(
        "`regression`: the same, if the upgrade also rewrites one reply in five",
        "acceptance",
        _drops(0, 5, 10, 15, 20),
        25,
        lambda draw, drop: loads.acceptance(draw, drop, rewritten=1 / 5),
        upgrade=True,
        target="15%",
    ),
    Curve(
        "`regression`: a drop in speed-up",
        "speedup",
        _drops(0, 10, 15, 20, 30),
        25,
        loads.speedup,
        upgrade=True,
        target="20%",
    ),
)

# How to plant the fault that a pass names, from the number in its words.
_AS_STATED: dict[str, tuple[str, Callable[[Draw, float], Judged]]] = {
    "cold_start": (r"at ([\d.]+) of", lambda draw, ratio: loads.cold_start(draw, draw.metric("ratio") / ratio)),
    "acceptance": (r"length of ([\d.]+)", lambda draw, n: loads.acceptance(draw, 1 - n / draw.metric("length"))),
    "speedup": (r"([\d.]+) times", lambda draw, ratio: _gated_speedup(draw, 1 - ratio / draw.metric("speedup"))),
    "memory": (r"1 in ([\d,]+)", lambda draw, every: loads.memory(draw, 1 / every)),
    "sampling": (r"(\d+)% of", lambda draw, percent: outputs.sampling(draw, percent / 100)),
}
STATING = tuple(_AS_STATED)


def stated_fault(draw: Draw) -> tuple[str, Result] | None:
    """What a healthy pass says that it would have caught, and the result of a fresh draw with just that fault."""
    pattern, plant = _AS_STATED[draw.test.check]
    healthy = (_gated_speedup if draw.test.check == "speedup" else _RESAMPLED[draw.test.check])(draw).result
    statement = str(healthy.metrics.get("smallest_fault"))
    if healthy.level != "gate" or not (number := re.search(pattern, statement)):
        return None
    return statement, plant(replace(draw, seed=draw.seed + 1), float(number[1].replace(",", ""))).result
