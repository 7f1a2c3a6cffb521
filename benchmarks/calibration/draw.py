"""One test of a real run, to be judged again on requests that are drawn with replacement from its own."""

import random
from dataclasses import dataclass
from typing import Any, TypeVar

from benchmarks.calibration.runs import Judged, Recorded
from specconform._evidence.run import Recording, Selected
from specconform._evidence.traffic import Stored

S = TypeVar("S", bound=Stored)


@dataclass(frozen=True)
class Draw:
    real: Recorded
    test: Selected
    seed: int  # twins that are drawn with one seed get the same prompts
    second_boot: Recorded | None = None  # stands for the one that `regression` asks for

    @property
    def recorded(self) -> Judged:
        return self.real.tests[self.test]

    def metric(self, name: str) -> float:
        value = self.recorded.result.metrics[name]
        assert isinstance(value, int | float)
        return value

    def luck(self, purpose: str) -> random.Random:
        return random.Random(f"{self.seed} {self.test} {purpose}")

    def boots(self) -> list[Judged]:
        """This boot, then its twins."""
        return [each.tests[self.test] for each in (self.real, *self.real.twins) if self.test in each.tests]


def changed(stored: S, **fields: object) -> S:
    return stored.model_copy(update=fields)


def evidence_of(recording: Recording[Any]) -> Any:
    assert recording.evidence
    return recording.evidence
