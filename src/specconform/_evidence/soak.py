"""Rounds of like traffic, over a long time."""

from specconform._evidence.traffic import Drafts, Stored


class Round(Stored):
    requests: int
    tokens: int
    seconds: float
    drafts: Drafts | None
    memory: int  # the median of the readings, in bytes


class Soak(Stored):
    rounds: tuple[Round, ...]
