"""Pairs of sampled requests give one text, or two, as the baseline's do. Its defaults sample as the baseline's do."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

from specconform._evidence.batches import BatchReply, RequestBatch
from specconform._evidence.scores import Position
from specconform.checks._shared.noise import Noise, regret
from specconform.checks._shared.regrets import shared_prefix
from specconform.checks.sampling.alike import choices_of
from specconform.checks.sampling.escapes import FALSE_ALARMS
from specconform.checks.sampling.table import NEIGHBOUR, Row

PAIRS = 16  # that a suspect is judged on
BASELINE_PAIRS = 24
_SUSPECT = 1 / 2
_SUSPECT_IN_NOISE = 3 / 4  # a noisy server parts some replies that have one seed
_WIDEST_REGRET = 10
_LEAST_SHIFT = 0.25  # nats a token


class Tally(NamedTuple):
    wrong: tuple[BatchReply, ...]  # one reply of each pair that is not as expected
    pairs: int

    @property
    def is_suspect(self) -> bool:
        return len(self.wrong) >= _SUSPECT * self.pairs > 0


def own_answers(batches: Iterable[RequestBatch]) -> list[BatchReply]:
    served = (batch for batch in batches if not batch.rejection)
    return [answer for batch in served for answer in batch.finished if answer.asked.prompt_id != NEIGHBOUR]


def tally(row: Row, batches: Iterable[RequestBatch]) -> Tally:
    answers = own_answers(batches)
    if "choices" in row.fields:
        answers = [answer for answer in answers if answer.other_choices]
    texts = [(answer, tokens) for answer in answers for tokens in choices_of(answer)[:2]]
    pairs = list(zip(texts[::2], texts[1::2], strict=False))
    wanted = row.expects == "one text"
    return Tally(tuple(answer for (answer, one), (_, other) in pairs if _is_same(one, other) != wanted), len(pairs))


def _is_same(one: Sequence[int], other: Sequence[int]) -> bool:
    """Text that is lost at the end is a fault of stopping."""
    return shared_prefix(one, other) == min(len(one), len(other))


def is_wrong(ours: Tally, theirs: Tally, noise: Noise | None) -> bool:
    share = _SUSPECT if noise and noise.has_light_tail else _SUSPECT_IN_NOISE
    both, pairs = len(ours.wrong) + len(theirs.wrong), ours.pairs + theirs.pairs
    # Fisher's exact test.
    ways = (math.comb(ours.pairs, n) * math.comb(theirs.pairs, both - n) for n in range(len(ours.wrong), both + 1))
    return len(ours.wrong) >= share * ours.pairs and sum(ways) / math.comb(pairs, both) <= FALSE_ALARMS


def mean_regret(positions: Sequence[Position]) -> float:
    return fmean(min(regret(position), _WIDEST_REGRET) for position in positions)


def is_shifted(ours: Sequence[float], theirs: Sequence[float], noise: Noise | None) -> bool:
    """Whether one arm's replies lie further from the model's first choices. Each value is a reply's mean regret."""
    if not ours or not theirs:
        return False
    lower, higher = sorted((ours, theirs), key=fmean)
    if fmean(higher) - fmean(lower) < _LEAST_SHIFT + (noise.quantile(0.9) if noise else 0):
        return False
    inversions = sum(low >= high for low in lower for high in higher)
    return 2 * _rank_sum_tail(inversions, len(lower), len(higher)) <= FALSE_ALARMS


def _rank_sum_tail(inversions: int, one: int, other: int) -> float:
    """The exact Mann-Whitney chance of so few inversions: the first terms of a Gaussian binomial coefficient."""
    ways = [1] + [0] * inversions
    for step in range(1, one + 1):
        for count in range(inversions, other + step - 1, -1):
            ways[count] -= ways[count - other - step]
        for count in range(step, inversions + 1):
            ways[count] += ways[count - step]
    return sum(ways) / math.comb(one + other, one)
