"""Rounds of like traffic, over a long time."""

from specconform._evidence.traffic import SpecDecodeCounts, Stored


class Round(Stored):
    requests: int
    tokens: int
    seconds: float
    memory: int  # the median of the readings, in bytes
    host_memory: int = 0  # resident, at the round's end; 0 like `memory` for a server that is not ours
    drafts: SpecDecodeCounts | None = None


class Soak(Stored):
    rounds: tuple[Round, ...]
