"""Greedy outputs, and the logprobs that the baseline gives to their tokens."""

from pydantic import Field

from specconform._evidence.chat import ChatReply, ChatRequest
from specconform._evidence.traffic import Stored


class RenderedPrompt(Stored):
    text: str
    tokens: tuple[int, ...]
    rendered: str | None = None  # the text of `tokens`, if a chat template made them


Conversations = dict[str, RenderedPrompt]  # sample chats that differ in one word, as a server renders them


class Position(Stored):
    """The baseline's view of one token, after the tokens before it."""

    top: tuple[tuple[int, float], ...]  # its best few (token, logprob), best first; empty if it gave none
    logprob: float  # of the token itself
    listed: bool = True  # if not, the token ranks below all that the engine lists, and `logprob` is an upper bound


class Excerpt(Stored):
    before: str
    baseline: str
    speculative: str


class Scored(Stored):
    prompt_id: str
    tokens: tuple[int, ...]
    positions: tuple[Position, ...]
    start: int = 0  # the index in `tokens` of the first position
    excerpts: dict[int, Excerpt] = Field(default_factory=dict)
    rechecks: dict[int, tuple[Position, ...]] = Field(default_factory=dict)  # a position again, computed in other ways


class ChatToken(Stored):
    text: str
    rivals: tuple[tuple[str, float], ...] = ()  # the other tokens that came close, each with its regret


class ChatExchange(Stored):
    asked: ChatRequest
    command: str  # the request, for curl
    reply: ChatReply
    tokens: tuple[ChatToken, ...] = ()  # of the baseline, if it gives logprobs on this route


class Scores(Stored):
    reference: dict[str, Scored]  # the baseline's own output for each prompt, decoded alone
    repeats: tuple[Scored, ...]  # the same, computed in a batch or as a prompt
    outputs: tuple[Scored, ...]  # each speculative output that differs from the reference
    narrow: bool = False  # whether the server could not run a batch as wide as a verify step
    proposed: int = 0  # tokens that the baseline drafted; a true baseline drafts none
    conversations: Conversations = Field(default_factory=dict)
    chats: tuple[ChatExchange, ...] = ()


class GreedyOutputs(Stored):
    """A server's own greedy outputs, with its logprobs."""

    prompts: dict[str, RenderedPrompt]
    outputs: dict[str, Scored]
    conversations: Conversations = Field(default_factory=dict)


class ApprovedOutputs(Stored):
    """This baseline's scores for the approved run's outputs, where its own outputs differ from them."""

    run_id: str
    scored: dict[str, Scored]
    rendered: dict[str, str]  # the text of the approved run's prompts, where it stored only their ids
