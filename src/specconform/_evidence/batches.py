"""Requests of a named kind, stored in full, so that the baseline can repeat them and a report can show them."""

from typing import Literal

from specconform._evidence.run import Fault
from specconform._evidence.traffic import SpecDecodeCounts, Stored, Traffic


class ThinkingBudget(Stored):
    """For a prompt that has begun to think."""

    tokens: int  # of the reply
    start: str
    end: str
    in_prompt: int  # the prompt's tokens after `start`, which some engines count too


class Sampling(Stored):
    """How tokens are chosen. The defaults are greedy, with nothing cut off or penalized."""

    temperature: float = 0
    top_k: int = 0
    top_p: float = 1
    min_p: float = 0
    frequency_penalty: float = 0
    presence_penalty: float = 0
    bias: tuple[tuple[int, float], ...] = ()
    seed: int = 0
    needs_seed: bool = False  # otherwise an adapter may leave the seed out
    repetition_penalty: float = 1
    banned_phrases: tuple[str, ...] = ()
    min_tokens: int = 0
    stop_tokens: tuple[int, ...] = ()
    thinking_budget: ThinkingBudget | None = None
    choices: int = 1  # OpenAI's n; more than one needs a stream
    unset: tuple[str, ...] = ()  # the fields above that are left to the server's or the model's defaults


class StoredRequest(Stored):
    prompt_id: str
    prompt: tuple[int, ...]
    max_tokens: int
    stream: bool = False
    logprobs: bool = False
    score_last: int = 0
    recompute: bool = False
    hang_up_after: int | None = None
    sampling: Sampling | None = None


class TokenLogprobs(Stored):
    """The logprobs that a server reports for one token."""

    logprob: float | None = None  # None if it sent none
    top: tuple[tuple[int, float], ...]  # its best few (token, logprob), best first


class BatchReply(Stored):
    asked: StoredRequest
    command: str  # the request, for curl
    tokens: tuple[int, ...] = ()
    count: int = 0
    finish: Literal["stop", "length"] | None = None  # None if the request failed, or we hung up
    values: tuple[TokenLogprobs, ...] = ()
    cached: int | None = None  # prompt tokens that came from the prefix cache, where that is known
    other_choices: tuple[tuple[int, ...], ...] = ()  # with n > 1, the tokens of each choice after the first


class RequestBatch(Stored):
    """Requests that were sent together."""

    kind: str
    traffic: Traffic
    answers: tuple[BatchReply, ...]
    rejection: Fault | None = None  # a request was refused or failed, and the server lived on

    @property
    def drafts(self) -> SpecDecodeCounts | None:
        return self.traffic.drafts

    @property
    def finished(self) -> list[BatchReply]:
        return [answer for answer in self.answers if answer.finish]
