"""The shape of a reply from SGLang's /generate."""

from typing import Annotated, Self

from pydantic import BeforeValidator, model_validator

from specconform.engines.formats import Format

# A logprob and its token. The token's text may follow.
_Entry = Annotated[tuple[float | None, int], BeforeValidator(lambda v: tuple(v[:2]) if isinstance(v, list) else v)]


class _Counts(Format):
    spec_verify_ct: int | None = None
    spec_num_correct_drafts: int = 0
    spec_num_proposed_drafts: int = 0
    spec_correct_drafts_histogram: list[int] | None = None

    @model_validator(mode="after")
    def _come_together(self) -> Self:
        given = self.model_fields_set
        if "spec_num_correct_drafts" in given and "spec_num_proposed_drafts" not in given:
            raise ValueError("spec_num_proposed_drafts is missing")
        return self


class _Meta(_Counts):
    completion_tokens: int
    finish_reason: dict[str, object] | None = None
    cached_tokens: int | None = None
    output_token_logprobs: list[_Entry] | None = None
    output_top_logprobs: list[list[_Entry] | None] | None = None


class Message(Format):
    text: str
    output_ids: list[int]
    meta_info: _Meta


class MetaWithScores(Format):
    input_token_logprobs: list[object]
    input_top_logprobs: list[object]


class Scores(Format):
    input_token_logprobs: list[_Entry]
    input_top_logprobs: list[list[_Entry]]

    @model_validator(mode="after")
    def _pair_up(self) -> Self:
        if len(self.input_token_logprobs) != len(self.input_top_logprobs):
            raise ValueError("input_token_logprobs and input_top_logprobs differ in length")
        return self


class _Extension(Format):
    spec_tokens_details: _Counts | None = None


class _Choice(Format):
    meta_info: _Counts | None = None


class OpenAiCounts(Format):
    sglext: _Extension | None = None
    choices: list[_Choice] | None = None
