"""Timed requests, for each workload and concurrency."""

from pydantic import Field

from specconform._evidence.run import Fault
from specconform._evidence.traffic import Reply, Stored, Traffic

LONG_PROMPTS = "long prompts"  # the load under which other work on the machine is noted for them


class SpeedSample(Stored):
    workload: str
    concurrency: int
    rounds: tuple[Traffic, ...]  # in each, a request starts whenever one ends, or conversations take their turns
    left_out: tuple[str, ...] = ()

    @property
    def replies(self) -> list[Reply]:
        return [reply for traffic in self.rounds for reply in traffic.replies]


class LongPrompts(Stored):
    """One workload's prompts, made longer, and sent alone."""

    workload: str
    rungs: tuple[Traffic, ...] = ()  # one for each length
    finished: bool = False
    left_out: tuple[str, ...] = ()

    @property
    def by_length(self) -> dict[int, Traffic]:
        return {rung.replies[0].prompt_tokens: rung for rung in self.rungs}


class Speeds(Stored):
    samples: tuple[SpeedSample, ...]
    refused: dict[str, Fault] = Field(default_factory=dict)  # by load, where the server lived on
    long_prompts: LongPrompts | None = None

    def of(self, workload: str, concurrency: int) -> SpeedSample | None:
        return next((s for s in self.samples if (s.workload, s.concurrency) == (workload, concurrency)), None)
