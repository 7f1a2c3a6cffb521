"""Drafts are still accepted on sampled requests: a sample that keeps to the greedy reply could accept as much."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from specconform._evidence.batches import BatchReply, RequestBatch, Sampling
from specconform.checks._shared.regrets import shared_prefix
from specconform.checks._shared.violations import Violation, violation
from specconform.checks.sampling.evidence import COPY_GREEDY, COPY_SAMPLED

# Each has a temperature of its own, by which it is tallied. The last is what clients send: cut-offs, and no seed.
SETTINGS = (
    Sampling(temperature=0.3),
    Sampling(temperature=0.7),
    Sampling(temperature=0.6, top_p=0.95, top_k=20, unset=("seed",)),
)
ROUNDS = 6  # for a suspect
# A drafter that samples too gets fewer accepted than a greedy one. Only a fall to this share is a collapse.
_COLLAPSE = 1 / 5
_SUSPECT = 1 / 3
_FEWEST_DUE = 16
_FEWEST_TO_CLEAR = 2


@dataclass
class Tally:
    """Of one temperature, alone or in a batch."""

    example: BatchReply
    temperature: float
    alone: bool
    proposed: int = 0
    accepted: int = 0
    greedy: int = 0  # accepted on the same requests at temperature 0
    due: float = 0  # the share of those that lies in text which both replies have

    @property
    def is_cleared(self) -> bool:
        return self.accepted >= max(_SUSPECT * self.due, _FEWEST_TO_CLEAR)

    @property
    def is_suspect(self) -> bool:
        return self.greedy > 0 and not self.is_cleared


def tallies(batches: Sequence[RequestBatch]) -> list[Tally]:
    found: dict[tuple[float, bool], Tally] = {}
    for index, batch in enumerate(batches):
        greedy = next((each for each in batches[index:] if each.kind == COPY_GREEDY), None)
        if batch.kind != COPY_SAMPLED or not greedy or batch.rejection or greedy.rejection:
            continue
        if batch.drafts and greedy.drafts and (sampling := batch.answers[0].asked.sampling):
            key = sampling.temperature, batch.traffic.concurrency == 1
            tally = found.setdefault(key, Tally(batch.answers[0], *key))
            # A reply's first token comes from the prompt.
            pairs = zip(batch.answers, greedy.answers, strict=True)
            shared = sum(max(0, shared_prefix(one.tokens, other.tokens) - 1) for one, other in pairs)
            tally.due += greedy.drafts.accepted * shared / max(1, sum(each.count - 1 for each in greedy.answers))
            tally.greedy += greedy.drafts.accepted
            tally.proposed += batch.drafts.proposed
            tally.accepted += batch.drafts.accepted
    return list(found.values())


def violations(batches: Sequence[RequestBatch]) -> Iterator[Violation]:
    found = tallies(batches)
    if dead := [each for each in found if each.due >= _FEWEST_DUE and each.accepted <= _COLLAPSE * each.due]:
        first = dead[0]
        summary = f"drafts die on sampled requests: at temperature {first.temperature:g}, "
        cut = (sampling := first.example.asked.sampling) and sampling.top_k
        summary += "with top-p, top-k and no seed, " if cut else ""
        summary += f"{'alone' if first.alone else 'in a batch'}, {first.proposed} tokens were drafted and "
        summary += f"{first.accepted} accepted, where the same text has {first.due:.0f} accepted at temperature 0"
        counts = {"count": len(dead), "of": len(found)}
        yield violation("acceptance_collapse.sampled", "sampled drafts", summary, first.example, **counts)


def left_out(batches: Sequence[RequestBatch]) -> list[str]:
    found = tallies(batches)
    if found and not any(each.is_cleared or each.due >= _FEWEST_DUE for each in found):
        return ["acceptance on sampled requests (too few drafts are accepted on text that greedy replies have too)"]
    return []
