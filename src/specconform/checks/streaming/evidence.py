"""The streaming and non-streaming replies to the same requests."""

from specconform._evidence.chat import ChatReply, ChatRequest
from specconform._evidence.traffic import Stored


class StreamPair(Stored):
    """More than one round only if the first two replies differ."""

    question: ChatRequest
    command: str
    non_streaming: tuple[ChatReply, ...]
    streamed: tuple[ChatReply, ...]


class StreamPairs(Stored):
    comparisons: tuple[StreamPair, ...]
    left_out: tuple[str, ...] = ()
