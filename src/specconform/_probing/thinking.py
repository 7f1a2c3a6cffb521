"""Whether a server's model thinks before it answers, and how to make it answer at once."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from specconform._client.control import ControlError
from specconform.engines.client import EngineClient

_TAGS = (
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("<seed:think>", "</seed:think>"),
    ("[THINK]", "[/THINK]"),
    ("<|channel>thought", "<channel|>"),
    ("<|START_THINKING|>", "<|END_THINKING|>"),
)
_SWITCHES: tuple[dict[str, Any], ...] = ({"enable_thinking": False}, {"thinking": False}, {"thinking_budget": 0})
_QUESTION = ({"role": "user", "content": "What is two and two?"},)
_TAIL = 12  # tokens at a prompt's end, enough to hold a tag


@dataclass(frozen=True)
class Thinking:
    """The defaults describe a model that answers at once."""

    opens: bool = False  # the template ends the prompt inside a think block, so a reply has no opening tag
    off: Mapping[str, Any] | None = None  # the `chat_template_kwargs` that turn thinking off, if any do

    @property
    def thinks(self) -> bool:
        """A template with a switch may leave it to the model to open the block."""
        return self.opens or self.off is not None


def detect(client: EngineClient) -> Thinking:
    """Renders a few prompts, and generates nothing. `Session.thinking` keeps the answer."""
    try:
        default = client.encode_chat(_QUESTION, ())
        opens = ends_in_block(client, default)
    except ControlError:  # a model without a template
        return Thinking()
    for switch in _SWITCHES:
        with contextlib.suppress(ControlError):
            tokens = client.encode_chat_with(_QUESTION, (), switch)
            # A template that shows the time differs from itself, which is no sign of a switch.
            differs = tokens is not None and tokens != default and client.encode_chat(_QUESTION, ()) == default
            if tokens and (differs or opens) and not ends_in_block(client, tokens):
                return Thinking(opens, switch)
    return Thinking(opens)


def ends_in_block(client: EngineClient, prompt: Sequence[int]) -> bool:
    return client.decode(prompt[-_TAIL:]).rstrip().endswith(tuple(opening for opening, _ in _TAGS))


def split(text: str, *, opened: bool) -> tuple[str, str]:
    """A reply's thinking, with its tags, and its answer. With `opened`, the prompt ended inside the block."""
    if not opened and not text.lstrip().startswith(tuple(opening for opening, _ in _TAGS)):
        return "", text
    end = min((text.index(closing) + len(closing) for _, closing in _TAGS if closing in text), default=len(text))
    return text[:end], text[end:]
