"""What a probe asks of a server, and how long a server takes for that."""

from dataclasses import astuple, dataclass

from specconform._evidence.traffic import Stored


class Work(Stored):
    requests: float = 0
    prompt_tokens: float = 0
    output_tokens: float = 0
    # Of the loads with a fixed concurrency, these take time:
    waves: float = 0  # requests that have to follow each other
    prefill: float = 0  # prompt tokens that are not in the prefix cache
    steps: float = 0  # tokens that have to follow each other
    decoded: float = 0  # tokens in all; one with logprobs may count for more
    seconds: float = 0  # of the loads that run by the clock

    def __add__(self, other: "Work") -> "Work":
        return Work.model_construct(**{name: value + getattr(other, name) for name, value in self})

    def __mul__(self, factor: float) -> "Work":
        return Work.model_construct(**{name: value * factor for name, value in self})

    @property
    def amounts(self) -> tuple[float, float, float, float]:
        return self.waves, self.prefill, self.steps, self.decoded


@dataclass(frozen=True)
class Pace:
    """The seconds for one of each of `Work.amounts`."""

    wave: float
    prefill: float
    step: float
    token: float

    def seconds(self, work: Work) -> float:
        return work.seconds + sum(each * amount for each, amount in zip(astuple(self), work.amounts, strict=True))
