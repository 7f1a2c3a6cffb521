"""Rounds of like traffic, over a long time, and then many tool chats at once."""

from specconform._evidence.chat import ChatReply, ChatRequest
from specconform._evidence.traffic import SpecDecodeCounts, Stored


class Round(Stored):
    requests: int
    tokens: int
    seconds: float
    memory: int  # the median of the readings, in bytes
    host_memory: int = 0  # resident, at the round's end; 0 like `memory` for a server that is not ours
    drafts: SpecDecodeCounts | None = None


class ToolChat(Stored):
    """One request, and what came of sending it many times."""

    question: ChatRequest
    command: str  # as it was sent for the first incomplete reply
    sent: int = 0
    preambles: tuple[str, ...] = ()  # each distinct content of the replies with a complete call
    incomplete: tuple[ChatReply, ...] = ()  # the other replies
    drafts: SpecDecodeCounts | None = None  # a share of all the chats' counts


class Soak(Stored):
    rounds: tuple[Round, ...]
    tool_chats: tuple[ToolChat, ...] = ()
    no_tool_chats: str | None = None  # why none were sent
