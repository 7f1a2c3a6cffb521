"""Draft counts for each workload and concurrency."""

from pydantic import Field

from specconform._evidence.run import Fault
from specconform._evidence.traffic import Reply, Stored, Traffic


class AcceptanceSample(Stored):
    workload: str
    concurrency: int
    waves: tuple[Traffic, ...]
    # Where the waves were mostly thinking:
    thinking_off: Traffic | None = None  # the first prompts again, answered at once
    deep_thinking: Traffic | None = None  # the first replies, carried on
    left_out: tuple[str, ...] = ()

    @property
    def replies(self) -> list[Reply]:
        return [reply for wave in self.waves for reply in wave.replies]

    @property
    def modes(self) -> dict[str, Traffic]:
        """By the prefix of their metrics."""
        both = {"thinking_off": self.thinking_off, "deep_thinking": self.deep_thinking}
        return {name: traffic for name, traffic in both.items() if traffic}


class Acceptance(Stored):
    samples: tuple[AcceptanceSample, ...]
    refused: dict[str, Fault] = Field(default_factory=dict)  # by load, where the server lived on
