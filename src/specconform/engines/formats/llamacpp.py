"""The shape of a reply from llama-server's /completion."""

from pydantic import Field

from specconform.engines.formats import Format


class _Option(Format):
    id: int
    logprob: float | None


class _Entry(Format):
    id: int
    logprob: float | None = None
    top_logprobs: list[_Option] = Field(default_factory=list)


class Message(Format):
    tokens: list[int]
    content: str
    completion_probabilities: list[_Entry] = Field(default_factory=list)


class _Timings(Format):
    prompt_n: int | None = None
    predicted_n: int = 0
    draft_n: int = 0
    draft_n_accepted: int = 0


class LastMessage(Format):
    tokens_predicted: int
    timings: _Timings


class OpenAiCounts(Format):
    timings: _Timings | None = None
