"""Requests and memory readings at each concurrency, and under pressure."""

from typing import Literal

from specconform._evidence.run import Fault
from specconform._evidence.traffic import Stored, Traffic

# `nearly_full` and `overfull` take the place of `preempting` on an engine that fails requests when its cache is full.
# The last load is `afterwards` if the cache was filled, and else `after_load`.
LoadKind = Literal[
    "chunk_edge", "together", "beside_decoding", "nearly_full", "overfull", "preempting", "afterwards", "after_load"
]
LAST_LOADS: tuple[LoadKind, ...] = ("afterwards", "after_load")


class Rung(Stored):
    traffic: Traffic
    planned: int
    peak: int
    least_free: int
    tainted: bool = False  # the server died or stalled on this rung, so its metrics are partial
    ended_early: tuple[str, ...] = ()  # the prompt ids of replies that had to run to their limit, and did not


class Control(Stored):
    """One request of a load, sent alone, to show how many drafts it can have accepted."""

    traffic: Traffic
    alike: tuple[str, ...]  # the prompt ids of the load's replies that have the same text


class Load(Stored):
    kind: LoadKind
    traffic: Traffic
    peak: int
    fault: Fault | None = None
    controls: tuple[Control, ...] | None = None  # None if so many drafts were accepted that none was needed
    ended_early: tuple[str, ...] = ()  # as on a rung

    @property
    def fatal(self) -> bool:
        return self.fault is not None and self.fault.kind not in ("request", "error")


class Pressure(Stored):
    loads: tuple[Load, ...] = ()
    left_out: tuple[str, ...] = ()
    adaptive: bool = False  # the flags let the server draft less under load


class Ladder(Stored):
    workload: str
    source: str  # how memory was read
    idle: int
    rungs: tuple[Rung, ...]
    timeline: tuple[tuple[float, int], ...]  # (seconds since launch, bytes in use)
    capped_at: int | None = None  # the max_sequences for which a default ladder was cut short
    top: int | None = None  # the highest rung that was planned
    pressure: Pressure | None = None

    @property
    def loads(self) -> tuple[Load, ...]:
        return self.pressure.loads if self.pressure else ()

    @property
    def failed_loads(self) -> set[LoadKind]:
        return {load.kind for load in self.loads if load.fault or load.ended_early}
