"""Requests to the OpenAI routes, and the replies as an application sees them."""

from typing import Any, Literal

from specconform._evidence.traffic import SpecDecodeCounts, Stored

Route = Literal["responses", "messages"]
NO_ADAPTER = ""


class ChatRequest(Stored):
    topic: str
    body: dict[str, Any]  # less what depends on the server: the model's name and the engine's own keys
    route: Route | None = None  # the body is a chat's, and is translated for this route
    adapter: str | None = None  # a LoRA adapter, or NO_ADAPTER; by default, whatever the server applies

    @property
    def key(self) -> str:
        return self.model_dump_json()


class ToolCall(Stored):
    name: str = ""
    arguments: str = ""


class ChatReply(Stored):
    """A non-streaming reply, or the chunks of a stream joined."""

    content: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    finish: str | None = None
    prompt_tokens: int | None = None
    count: int | None = None
    error: str | None = None
    refused: bool = False  # the error says that the server does not do such requests
    drafts: SpecDecodeCounts | None = None  # of the requests that were sent together, on the first of them
