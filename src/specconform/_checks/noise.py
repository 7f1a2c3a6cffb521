"""How far the baseline's own logprobs move when the same prefix is computed another way."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from specconform._checks.statistics import poisson_limit
from specconform._evidence.probes import Position, Scores

# Verifying drafts is one more way to compute a prefix, and may move logprobs further than the ways measured.
_SLACK = 2
# Half-precision arithmetic leaves this much doubt in a logit, even where the result is stored in full precision.
_FINEST_RESOLUTION = 1 / 128
# Kernels for many rows may sum in half precision, which moved gaps by about this much on a GPU. A baseline that cannot
# run that many rows never shows it.
_UNSEEN_KERNEL = 1 / 32
_FALSE_ALARMS = 1e-4
_FEWEST_MOVES = 32


def gap(position: Position) -> float | None:
    """The lead of the best token over the second."""
    return position.top[0][1] - position.top[1][1] if len(position.top) > 1 else None


def regret(position: Position) -> float:
    return position.top[0][1] - position.logprob if position.top else 0


@dataclass(frozen=True)
class Noise:
    moves: NDArray[np.float64]  # sorted
    resolution: float

    @property
    def measured(self) -> bool:
        return len(self.moves) >= _FEWEST_MOVES

    @property
    def p99(self) -> float:
        return float(np.quantile(self.moves, 0.99))

    @property
    def tolerance(self) -> float:
        # Rounding can move each of the two logits by one step.
        return _SLACK * max(self.p99, self.resolution)

    def flips_allowed(self, gaps: Sequence[float]) -> int:
        """A token flips when the noise is larger than its gap and points the wrong way."""
        reach = _SLACK * np.maximum(self.moves, self.resolution / 2)
        larger = len(reach) - np.searchsorted(reach, np.asarray(gaps) - self.resolution / 16)
        return poisson_limit(1 + float(larger.sum()) / len(reach) / 2, _FALSE_ALARMS)


def measure(scores: Scores) -> Noise:
    moves = []
    for repeat in scores.repeats:
        reference = scores.reference[repeat.prompt_id]
        for index, again in enumerate(repeat.positions, start=repeat.start):
            if index >= len(reference.positions):
                break
            first, other = reference.positions[index].top[:2], dict(again.top)
            if len(first) == 2 and all(token in other for token, _ in first):
                (best, best_logprob), (second, second_logprob) = first
                moves.append(abs((best_logprob - second_logprob) - (other[best] - other[second])))
            if repeat.tokens[index] != reference.tokens[index]:
                break  # from here on, the prefixes differ
    gaps = [lead for scored in scores.reference.values() for position in scored.positions if (lead := gap(position))]
    return Noise(np.sort(moves), max(_resolution(np.asarray(gaps)), _UNSEEN_KERNEL if scores.narrow else 0))


def _resolution(gaps: NDArray[np.float64]) -> float:
    """The coarsest power of two that most gaps are multiples of: bfloat16 logits come in steps such as 1/8."""
    step = 1 / 2
    while step > _FINEST_RESOLUTION:
        # If the true step were half of this one, half of the gaps would fit.
        if len(gaps) and np.mean(np.abs(gaps / step - np.round(gaps / step)) < 0.01) >= 0.7:
            break
        step /= 2
    return step
