"""The tokens of replies under a sampling setting, each with the baseline's view of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from specconform._evidence.batches import BatchReply, RequestBatch, Sampling
from specconform._evidence.scores import Position, Scored
from specconform.checks._shared.e_value_test import LEAST_ODDS_ERROR
from specconform.checks._shared.noise import Noise
from specconform.checks.sampling import evidence as rules

LISTED = 3  # the best tokens whose logprobs are needed


@dataclass(frozen=True)
class Token:
    kind: str
    answer: BatchReply
    sampling: Sampling
    index: int
    position: Position | None  # the baseline's view, with neutral settings

    @property
    def id(self) -> int:
        return self.answer.tokens[self.index]


def rule_of(sampling: Sampling | None) -> str:
    """The setting that a request is there to test."""
    if sampling is None:
        return rules.GREEDY
    marks = {
        rules.ORDINARY: 0 < sampling.temperature < 1,
        rules.PENALTY: sampling.frequency_penalty,
        rules.BAN: any(bias < 0 for _, bias in sampling.bias),
        rules.BIAS: sampling.bias,
        rules.MIN_P: sampling.min_p,
        rules.TOP_P: sampling.top_p < 1,
        rules.TOP_K: sampling.top_k,
    }
    return next((rule for rule, marked in marks.items() if marked), rules.TEMPERATURE)


def is_scored(answer: BatchReply) -> bool:
    return rule_of(answer.asked.sampling) not in (rules.GREEDY, rules.BAN, rules.BIAS)


def tokens_of(batches: Sequence[RequestBatch], scored: Sequence[Scored]) -> Iterator[Token]:
    views = {(each.prompt_id, each.tokens): each.positions for each in scored}
    for batch in batches:
        for answer in batch.finished:
            if sampling := answer.asked.sampling:
                positions = views[answer.asked.prompt_id, answer.tokens] if is_scored(answer) else None
                for index in range(len(answer.tokens)):
                    yield Token(batch.kind, answer, sampling, index, positions[index] if positions else None)


def odds_error(noise: Noise | None, least: float = LEAST_ODDS_ERROR) -> float:
    """Noise in a logit flattens the odds of a token by up to half its variance."""
    return max(least, float((noise.moves**2).mean()) if noise else 0)
