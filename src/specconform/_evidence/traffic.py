"""The timings and draft counts of the requests that were sent."""

from collections.abc import Iterable
from itertools import zip_longest
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

GAP_BASE = 1.01
TURN_MARK = "~turn"  # in a prompt's id, before the number of a conversation's second turn or a later one
# Fields whose key in the run folder is not their name in the code.
_STORED_KEYS = {
    "metrics": "figures",
    "metric": "figure",
    "batches": "trials",
    "attempts": "trials",
    "foreign_pids": "strangers",
    "non_streaming": "whole",
}


class Stored(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        ser_json_inf_nan="constants",
        defer_build=True,
        alias_generator=lambda name: _STORED_KEYS.get(name, name),
        populate_by_name=True,
    )


class SpecDecodeCounts(Stored):
    """Speculative decoding counters. `accepted` leaves out the token that the target itself supplies each step."""

    steps: int = 0
    proposed: int = 0
    accepted: int = 0
    per_position: tuple[int, ...] = ()  # entry i: the steps that accepted more than i tokens
    steps_estimated: bool = False

    def __add__(self, other: "SpecDecodeCounts") -> "SpecDecodeCounts":
        return self._combined(other, 1)

    def __sub__(self, other: "SpecDecodeCounts") -> "SpecDecodeCounts":
        return self._combined(other, -1)

    def _combined(self, other: "SpecDecodeCounts", sign: int) -> "SpecDecodeCounts":
        pairs = zip_longest(self.per_position, other.per_position, fillvalue=0)
        return SpecDecodeCounts(
            steps=self.steps + sign * other.steps,
            proposed=self.proposed + sign * other.proposed,
            accepted=self.accepted + sign * other.accepted,
            per_position=tuple(a + sign * b for a, b in pairs),
            steps_estimated=self.steps_estimated or other.steps_estimated,
        )


def total(counts: Iterable[SpecDecodeCounts | None]) -> SpecDecodeCounts | None:
    """The sum, or None if any part is unknown: a missing counter is never a zero."""
    summed = SpecDecodeCounts()
    for part in counts:
        if part is None:
            return None
        summed += part
    return summed


class Reply(Stored):
    prompt_id: str
    prompt_tokens: int
    max_tokens: int
    tokens: tuple[int, ...] = ()  # of a stream only where they are needed, and it can lose some
    count: int = 0
    finish: Literal["stop", "length"] | None = None
    error: str | None = None
    started: float = 0  # seconds since the server was launched
    first_token: float | None = None  # seconds since `started`; streamed requests only
    last_token: float | None = None  # likewise
    first_count: int = 1  # the tokens in the first chunk
    chunks: int = 0
    seconds: float = 0
    drafts: SpecDecodeCounts | None = None
    thinking: int = 0  # of its tokens; counted only for a workload's requests

    @property
    def conversation(self) -> str:
        return self.prompt_id.partition(TURN_MARK)[0]

    @property
    def turn(self) -> int:
        return int(self.prompt_id.partition(TURN_MARK)[2] or 1)


class Traffic(Stored):
    """Requests sent together, and what was drafted while they ran."""

    concurrency: int
    replies: tuple[Reply, ...]
    drafts: SpecDecodeCounts | None = None
    preemptions: int | None = None
    gaps: dict[int, int] = Field(default_factory=dict)  # n -> the gaps between chunks of about GAP_BASE**n seconds
    client_lag: float = 0  # the mean seconds by which the client read a chunk late
    suspended: float = 0  # the seconds of it for which the run itself was stopped
    cached: int | None = None  # prompt tokens that the prefix cache served; noted only for a workload's requests
    left_out: tuple[str, ...] = ()  # what those lack of their rows or settings, each as "what (why)"

    @property
    def failed(self) -> list[Reply]:
        return [reply for reply in self.replies if reply.error]

    @property
    def seconds(self) -> float:
        """From the first request's start to the last one's end."""
        first = min((reply.started for reply in self.replies), default=0)
        return max(max((reply.started + reply.seconds for reply in self.replies), default=0) - first, 1e-9)

    @property
    def throughput(self) -> float:
        """Output tokens of finished requests, per second of wall time."""
        return sum(reply.count for reply in self.replies if not reply.error) / self.seconds


# A chain has k tokens a step. A tree is k deep and has more. An adaptive drafter picks its own length, or none.
Shape = Literal["chain", "tree", "adaptive"]
