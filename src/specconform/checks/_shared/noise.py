"""How far the baseline's own logprobs move when the same prefix is computed another way, and what that explains.

The moves have a heavy tail on MoE and FP8 models: an expert that flips, or a rounding step, is a jump. So a single
token is held against the far end of that tail, and several tokens against how many the moves would flip.
"""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from specconform._evidence.scores import Position, Scored, Scores
from specconform.checks._shared.statistics import poisson_limit

# Verifying drafts is one more way to compute a prefix, and may move logprobs further than the ways measured.
_SLACK = 2
# Half-precision arithmetic leaves this much error in a logit, even where the result is stored in full precision.
_FINEST_RESOLUTION = 1 / 128
# Kernels for many rows may sum in half precision, which moved gaps by about this much on a GPU. A baseline that cannot
# run that many rows never shows it.
_UNSEEN_KERNEL = 1 / 32
_FEWEST_MOVES = 32
_UNSURE_GAP = 2
UNMEASURED_TOLERANCE = 1.0
# In nats. The baseline's regret against itself is noise up to the first, and a bug from the second.
_ALWAYS_NOISE, NEVER_NOISE = 1.0, 5.0
# A move of over so many times the 99th percentile, and over so many nats, is no part of the same tail.
_OUTLIER_TIMES, _OUTLIER_NATS = 10, 1.5
# A light tail ends within so many bulk tolerances, and within so many nats past one.
_LIGHT_TAIL_TIMES, _LIGHT_TAIL_NATS = 1.5, 0.2


def gap(position: Position) -> float | None:
    """The lead of the best token over the second."""
    return position.top[0][1] - position.top[1][1] if len(position.top) > 1 else None


def regret(position: Position) -> float:
    return position.top[0][1] - position.logprob if position.top else 0


def position_of(token: int, position: Position) -> Position:
    """The same view, of another token. If it is not among the best few, its logprob is an upper bound."""
    listed = dict(position.top)
    return Position(top=position.top, logprob=listed.get(token, min(listed.values(), default=0)))


class Bug(NamedTuple):
    """The baseline disagrees with itself on one prompt, by more than noise."""

    wrong_tokens: int
    tokens: int
    regret: float
    batched: bool  # it shows where the reply was decoded again, not where it was scored as a prompt


class _Comparison(NamedTuple):
    """One token, computed twice."""

    move: float | None
    regret: float
    other_kernels: bool  # whether any of the logprobs differs at all
    unsure: bool
    parted: bool


@dataclass(frozen=True)
class Noise:
    comparisons: Mapping[str, Sequence[_Comparison]]  # by prompt
    resolution: float
    bugs: Mapping[str, Bug] = field(default_factory=dict)  # by prompt; these are left out of `comparisons`

    @cached_property
    def _all_moves(self) -> NDArray[np.float64]:
        return np.sort([each.move for own in self.comparisons.values() for each in own if each.move is not None])

    @cached_property
    def _real_moves(self) -> NDArray[np.float64]:
        """A repeat that is equal to the last bit took the same kernels, so it says nothing about other ones."""
        every = (each for own in self.comparisons.values() for each in own)
        return np.sort([each.move for each in every if each.move is not None and each.other_kernels])

    @property
    def moves(self) -> NDArray[np.float64]:
        """How far the top-2 logprob gap moved for each token, in ascending order."""
        return self._all_moves if self.silent else self._real_moves

    @property
    def samples(self) -> int:
        return len(self._all_moves)

    @property
    def measured(self) -> bool:
        return self.samples >= _FEWEST_MOVES

    @property
    def silent(self) -> bool:
        """Whether the baseline hardly ever took other kernels."""
        return len(self._real_moves) < _FEWEST_MOVES

    def quantile(self, share: float) -> float:
        return float(np.quantile(self.moves, share)) if self.samples else 0

    @cached_property
    def p99(self) -> float:
        return float(np.quantile(self._all_moves, 0.99)) if self.samples else 0

    @property
    def bulk_tolerance(self) -> float:
        """What all but the rarest moves stay under. Rounding can move each of the two logits by one step."""
        return _SLACK * max(self.p99, self.resolution)

    @cached_property
    def _end_of_tail(self) -> float:
        """The largest move on the second noisiest prompt, so that one prompt alone cannot widen the tolerance."""
        outlier = max(_OUTLIER_TIMES * self.quantile(0.99), _OUTLIER_NATS)
        highest = sorted(
            max((each.move for each in own if each.move is not None and each.move <= outlier), default=0)
            for own in self.comparisons.values()
        )
        return highest[-2:][0] if highest else 0

    @cached_property
    def tolerance(self) -> float:
        """The highest regret of a single token that noise explains: the tail that was seen, and as much again."""
        tail = min(2 * self._end_of_tail - self.quantile(0.99), NEVER_NOISE)
        own_regret = max((each.regret for own in self.comparisons.values() for each in own), default=0)
        return max(self.bulk_tolerance, tail, own_regret + self.resolution / 2)

    @property
    def wide_tolerance(self) -> float:
        """For other prompt lengths, loads and routes than those on which the noise was measured."""
        return min(max(_SLACK * self.tolerance if self.measured else 0, _ALWAYS_NOISE), NEVER_NOISE)

    @property
    def chaotic(self) -> bool:
        """Whether rounding moves logits by whole nats. Such a model has rare places where it moves them by ten."""
        return self._end_of_tail >= _ALWAYS_NOISE

    @property
    def has_light_tail(self) -> bool:
        """Whether its moves end near the bulk of them, as on a dense model in 16 or 8 bits."""
        furthest = min(_LIGHT_TAIL_TIMES * self.bulk_tolerance, self.bulk_tolerance + _LIGHT_TAIL_NATS)
        return not self.chaotic and self._end_of_tail <= furthest

    def share_over(self, sizes: ArrayLike) -> NDArray[np.float64]:
        """The share of a healthy speculative server's moves that would reach each size."""
        least = np.asarray(sizes) - self.resolution / 16
        return np.asarray(np.max([1 - np.searchsorted(each, least) / len(each) for each in self._reaches], axis=0))

    @cached_property
    def _reaches(self) -> list[NDArray[np.float64]]:
        """Small moves are doubled. The jumps in the tail are the model's, whichever kernel sets them off."""
        # Tokens flip where the model is unsure, and logits may move further there than where it copies.
        every = (each for own in self.comparisons.values() for each in own)
        unsure = np.sort([each.move for each in every if each.move is not None and each.other_kernels and each.unsure])
        samples = self.moves, *([unsure] if len(unsure) >= _FEWEST_MOVES else [])
        jump = self.quantile(0.99) / 2
        return [np.maximum(np.minimum(_SLACK * moves, moves + jump), self.resolution) for moves in samples]

    def flips_allowed(self, gaps: ArrayLike, unforeseen: float, false_alarms: float) -> int:
        """A token flips when its move is larger than its gap and points the wrong way."""
        return poisson_limit(unforeseen + float(self.share_over(gaps).sum()) / 2, false_alarms)


_recent: deque[tuple[Scores, Noise]] = deque(maxlen=4)  # evidence is not hashable


def measure(scores: Scores) -> Noise:
    """Five checks of each case ask for the noise in the same scores."""
    noise = next((noise for known, noise in _recent if known is scores), None) or _measure(scores)
    _recent.append((scores, noise))
    return noise


def _measure(scores: Scores) -> Noise:
    comparisons: dict[str, list[_Comparison]] = {}
    for repeat in scores.repeats:
        comparisons.setdefault(repeat.prompt_id, []).extend(_compare(scores.reference[repeat.prompt_id], repeat))
    gaps = [lead for scored in scores.reference.values() for position in scored.positions if (lead := gap(position))]
    noise = Noise(comparisons, max(_resolution(np.asarray(gaps)), _UNSEEN_KERNEL if scores.narrow else 0))
    # All suspects are set aside first, or one bug would widen the tolerance that the next is held to.
    suspects = {name for name, own in comparisons.items() if any(each.regret > _ALWAYS_NOISE for each in own)}
    rest = replace(noise, comparisons={name: own for name, own in comparisons.items() if name not in suspects})
    limit = min(max(rest.tolerance, _ALWAYS_NOISE), NEVER_NOISE) if rest.measured else NEVER_NOISE
    bugs = {}
    for name in filter(suspects.__contains__, comparisons):
        if wrong := [each for each in comparisons[name] if each.regret >= limit]:
            # A reply that parts at its second token shows one wrong token in a reply, not one in two.
            tokens = max(len(comparisons[name]), len(scores.reference[name].tokens))
            bugs[name] = Bug(len(wrong), tokens, max(each.regret for each in wrong), all(each.parted for each in wrong))
    return replace(noise, comparisons={name: own for name, own in comparisons.items() if name not in bugs}, bugs=bugs)


def widest(*scores: Scores | None) -> Noise | None:
    """The widest noise that was measured. A check with few tokens may miss kernels or jumps that another met."""
    measured = [noise for each in scores if each and (noise := measure(each)).measured]
    return max(measured, key=lambda noise: noise.tolerance, default=None)


def _compare(reference: Scored, repeat: Scored) -> Iterator[_Comparison]:
    own = zip(reference.tokens[repeat.start :], reference.positions[repeat.start :], strict=False)
    for (token, first), other, again in zip(own, repeat.tokens[repeat.start :], repeat.positions, strict=False):
        move, listed = None, dict(again.top)
        if len(first.top) > 1:
            (best, best_logprob), (second, second_logprob) = first.top[:2]
            if best in listed and second in listed:
                move = abs((best_logprob - second_logprob) - (listed[best] - listed[second]))
        parted = other != token
        own_regret = regret(position_of(other, first) if parted else again)
        yield _Comparison(move, own_regret, first.top != again.top, (gap(first) or 0) < _UNSURE_GAP, parted)
        if parted:
            return  # from here on, the prefixes differ


def _resolution(gaps: NDArray[np.float64]) -> float:
    """The coarsest power of two that most gaps are multiples of: bfloat16 logits come in steps such as 1/8."""
    step = 1 / 2
    while step > _FINEST_RESOLUTION:
        # If the true step were half of this one, half of the gaps would fit.
        if len(gaps) and np.mean(np.abs(gaps / step - np.round(gaps / step)) < 0.01) >= 0.7:
            break
        step /= 2
    return step
