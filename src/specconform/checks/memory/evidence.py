"""Requests and memory readings at each concurrency."""

from specconform._evidence.traffic import Stored, Traffic


class Rung(Stored):
    traffic: Traffic
    planned: int
    peak: int
    least_free: int
    tainted: bool = False  # the server died or stalled on this rung, so its metrics are partial


class Ladder(Stored):
    workload: str
    source: str  # how memory was read
    idle: int
    rungs: tuple[Rung, ...]
    timeline: tuple[tuple[float, int], ...]  # (seconds since launch, bytes in use)
