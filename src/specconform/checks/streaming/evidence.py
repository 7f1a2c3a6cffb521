"""The streaming and non-streaming replies to the same requests."""

from specconform._evidence.chat import ChatReply, ChatRequest
from specconform._evidence.scores import ChatExchange
from specconform._evidence.traffic import Stored


class StreamPair(Stored):
    """More than one round only if the first two replies differ."""

    question: ChatRequest
    command: str
    non_streaming: tuple[ChatReply, ...]
    streamed: tuple[ChatReply, ...]
    words: tuple[str, ...] = ()  # that the reply was asked to repeat; only on other routes and inputs


class Answered(Stored):
    """One request, sent once."""

    question: ChatRequest
    command: str
    reply: ChatReply


class StreamPairs(Stored):
    comparisons: tuple[StreamPair, ...]
    left_out: tuple[str, ...] = ()
    unserved: tuple[Answered, ...] = ()  # the first request of a topic, where that failed
    overloaded: tuple[Answered, ...] = ()  # requests that failed in the batch, and not alone
    # On the speculative server, open questions with and without each input. On the baseline, all that it was asked.
    answers: tuple[Answered, ...] = ()
    with_logprobs: tuple[ChatExchange, ...] = ()  # on the baseline, the open questions with an input
    adapters: tuple[str, ...] | None = None  # the LoRA adapters that the server lists
