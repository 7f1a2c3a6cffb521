"""The speculative server's greedy outputs. The baseline's evidence is `Scores`."""

from pydantic import Field

from specconform._evidence.scores import ChatExchange, Conversations, RenderedPrompt
from specconform._evidence.traffic import Reply, Stored, Traffic

# The ids of identity's own prompts start with these.
SHORT_PROMPT = "length-"
LONG_REPLY = "long-reply-"


class Outputs(Stored):
    """The speculative server's greedy outputs: first one request at a time, then in batches."""

    prompts: dict[str, RenderedPrompt]
    phases: tuple[Traffic, ...]
    conversations: Conversations = Field(default_factory=dict)
    failed: tuple[Reply, ...] = ()  # these are not in `phases`
    failed_request: str = ""  # the first of them, as a curl command
    chats: tuple[ChatExchange, ...] = ()
