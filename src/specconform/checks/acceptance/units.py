"""The independent parts of a sample, over which its intervals are taken."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from specconform._evidence.traffic import Reply, SpecDecodeCounts, Traffic, total


class Unit(NamedTuple):
    replies: Sequence[Reply]
    drafts: SpecDecodeCounts

    @property
    def tokens(self) -> int:
        return sum(reply.count for reply in self.replies)

    @property
    def prompts(self) -> frozenset[str]:
        return frozenset(reply.prompt_id for reply in self.replies)


def counts_by_request(wave: Traffic) -> bool:
    return wave.drafts is not None and total(reply.drafts for reply in wave.replies) == wave.drafts


def units_of(waves: Iterable[Traffic]) -> list[Unit]:
    """Each request or conversation, or each wave where the engine keeps only totals."""
    units = []
    for wave in waves:
        if counts_by_request(wave):
            conversations: dict[str | int, list[Reply]] = {}
            has_turns = any(reply.turn > 1 for reply in wave.replies)
            for place, reply in enumerate(wave.replies):
                conversations.setdefault(reply.conversation if has_turns else place, []).append(reply)
            units += [merged(Unit([r], r.drafts) for r in own if r.drafts) for own in conversations.values()]
        elif wave.drafts:
            units.append(Unit(wave.replies, wave.drafts))
    return units


def merged(units: Iterable[Unit]) -> Unit:
    replies, drafts = list[Reply](), SpecDecodeCounts()
    for unit in units:
        replies += unit.replies
        drafts += unit.drafts
    return Unit(replies, drafts)
