"""The shape of a reply from vLLM's /v1/completions."""

from typing import Annotated

from pydantic import Field

from specconform.engines.formats import Format

_NamedById = Annotated[str, Field(pattern=r"^(token_id:)?[0-9]+$")]
_Id = Annotated[str, Field(pattern=r"^[0-9]+$")]


class _Choice(Format):
    text: str
    token_ids: list[int] | None


class Message(Format):
    choices: list[_Choice]


class _Usage(Format):
    completion_tokens: int


class _Drafts(Format):
    acceptance_histogram: list[int]
    num_spec_steps: int
    num_draft_tokens: int
    num_accepted_draft_tokens: int


class _Metrics(Format):
    speculative_decoding: _Drafts | None = None


class LastMessage(Format):
    usage: _Usage
    metrics: _Metrics | None = None


class _Logprobs(Format):
    token_logprobs: list[float | None]
    top_logprobs: list[dict[_NamedById, float | None] | None]


class ChoiceWithLogprobs(Format):
    logprobs: _Logprobs | None


class _Score(Format):
    logprob: float | None


class ChoiceWithScores(Format):
    prompt_logprobs: list[object]


class Scores(Format):
    prompt_logprobs: list[dict[_Id, _Score]]
