"""Requests that end in every way, and how they did end."""

from typing import Literal

from pydantic import Field

from specconform._evidence.traffic import SpecDecodeCounts, Stored

Place = Literal["short", "edge"]  # a short prompt, or one that all but fills the context


class StopRequest(Stored):
    place: Place
    start: int  # the prompt is this many tokens of the place's script
    limit: int
    stop: tuple[str, ...] = ()
    stream: bool = False


class Ending(Stored):
    tokens: tuple[int, ...] = ()
    pieces: tuple[str, ...] = ()  # the text of each token
    text: str = ""
    count: int = 0  # as the usage gives it
    finish: Literal["stop", "length"] | None = None
    error: str | None = None
    drafts: SpecDecodeCounts | None = None


class StopAttempt(Stored):
    ask: StopRequest
    command: str
    ending: Ending
    batched: bool = False  # it ran beside other requests


class StopAttempts(Stored):
    scripts: dict[Place, tuple[int, ...]]  # a prompt, and what the model goes on to say
    attempts: tuple[StopAttempt, ...]
    end_token: int | None = None
    left_out: tuple[str, ...] = ()
    drafts: dict[Place, SpecDecodeCounts] = Field(default_factory=dict)  # by the server's counters, where it has them


class Endings(Stored):
    """The baseline's ending for each request of each case; None where it was not asked, as ours was plainly right."""

    by_case: dict[str, tuple[Ending | None, ...]]
