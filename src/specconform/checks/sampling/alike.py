"""A greedy reply under a setting must be the baseline's, near-ties aside. This needs no logprobs.

Where the two part, the baseline is asked again with a logit_bias in favour of the speculative server's token. If it
still writes its own, that token is at least so many nats behind, whatever the setting did to the logits.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from specconform._evidence.batches import BatchReply, StoredRequest
from specconform.checks._shared.regrets import shared_prefix
from specconform.checks.sampling.escapes import Escape
from specconform.checks.sampling.table import BESIDES_A_DRAFT, resampled

_NUDGES = (1.5, 3, 6, 12)  # nats
_DEFAULT_PENALTY = 2  # no model's own is higher

Replies = Mapping[StoredRequest, BatchReply]


@dataclass(frozen=True)
class Parting:
    """Where a choice of the speculative server's reply leaves the baseline's."""

    asked: StoredRequest
    shared: tuple[int, ...]
    ours: int
    theirs: int

    def nudges(self) -> Iterator[tuple[float, StoredRequest]]:
        sampling = self.asked.sampling
        assert sampling
        # A repetition penalty may divide the bias too.
        scale = _DEFAULT_PENALTY if "repetition_penalty" in sampling.unset else sampling.repetition_penalty
        asked = self.asked.model_copy(update={"max_tokens": len(self.shared) + 1, "stream": False})
        # Alone, the token may come too early. With those before it, one of them may take its place.
        for favoured in dict.fromkeys([(self.ours,), tuple(sorted({self.ours, *self.shared} - {self.theirs}))]):
            for nats in _NUDGES:
                yield nats, resampled(asked, choices=1, bias=tuple((token, nats * scale) for token in favoured))

    def escape(self, baseline: Replies) -> Escape | None:
        held = (*self.shared, self.theirs)
        leads = [nats for nats, asked in self.nudges() if asked in baseline and baseline[asked].tokens == held]
        how = f"token {len(held)} of a reply is id {self.ours}, where the baseline prefers id {self.theirs}"
        return Escape(f"{how} by {max(leads):g} nats or more", max(leads), _NUDGES[0]) if leads else None


def choices_of(answer: BatchReply) -> tuple[tuple[int, ...], ...]:
    return answer.tokens, *answer.other_choices


def partings(ours: BatchReply, theirs: BatchReply) -> Iterator[Parting]:
    """Text that is only lost at the end is a fault of stopping."""
    for tokens in choices_of(ours):
        if (place := shared_prefix(tokens, theirs.tokens)) < min(len(tokens), len(theirs.tokens)):
            yield Parting(ours.asked, tokens[:place], tokens[place], theirs.tokens[place])


def escapes(ours: BatchReply, baseline: Replies) -> Iterator[tuple[object, Escape]]:
    """Each with its place: a jump in the logits strikes every request that passes there, and counts once."""
    theirs, sampling = baseline[ours.asked], ours.asked.sampling
    assert sampling
    if len(ours.other_choices) < len(theirs.other_choices):
        counts = f"{len(choices_of(ours))} choices, and the baseline's has {len(choices_of(theirs))}"
        yield ours.asked, Escape(f"a reply has {counts}", math.inf)
    parted = list(partings(ours, theirs))
    for parting in parted:
        if escape := parting.escape(baseline):
            yield (ours.asked.prompt, parting.shared, parting.ours), escape
    if ours.other_choices and not parted and _has_a_short_choice(ours, theirs):
        got, wanted = ([len(tokens) for tokens in choices_of(answer)] for answer in (ours, theirs))
        yield ours.asked, Escape(f"the choices have {got} tokens, and the baseline's {wanted}", math.inf)
    shorter, longer = sorted((ours, theirs), key=lambda answer: len(answer.tokens))
    if sampling.min_tokens and not parted and shorter.finish == "stop" and shorter.tokens != longer.tokens:
        lengths = f"{len(ours.tokens)} tokens, and the baseline's {len(theirs.tokens)}"
        yield ours.asked, Escape(f"with at least {sampling.min_tokens} asked for, a reply has {lengths}", math.inf)


def _has_a_short_choice(ours: BatchReply, theirs: BatchReply) -> bool:
    """One draft that is lost at the limit is a fault of stopping, and may strike one choice only."""
    got, wanted = (min(map(len, choices_of(answer))) for answer in (ours, theirs))
    return got < min(wanted, BESIDES_A_DRAFT)
