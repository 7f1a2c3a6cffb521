"""Whether a server's model thinks before it answers, and how to make it answer at once."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from specconform._client.control import ControlError
from specconform.engines.client import Completion, EngineClient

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
    skip: tuple[int, ...] = ()  # tokens that end the block which the template opens, for a model without a switch
    tag_ids: tuple[int, int] | None = None  # of the opening and closing tags, where each is one token

    @property
    def thinks(self) -> bool:
        """A template with a switch may leave it to the model to open the block."""
        return self.opens or self.off is not None

    def tokens_in(self, reply: Completion, *, opened: bool) -> int:
        """How many of a reply's tokens are thinking. Without token ids, that is estimated from its characters."""
        if self.tag_ids and reply.tokens:
            start, end = self.tag_ids
            if not opened and start not in reply.tokens[:2]:
                return 0
            return reply.tokens.index(end) + 1 if end in reply.tokens else reply.count
        thought, answer = (reply.reasoning, reply.text) if reply.reasoning else split(reply.text, opened=opened)
        if not reply.tokens and not reply.reasoning and not answer and reply.finish == "stop":
            return 0  # a grammar or a parser took it out of the block at once
        return round(reply.count * len(thought) / max(len(thought) + len(answer), 1))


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
                return _with_tags(client, Thinking(opens, switch), default if opens else tokens)
    return _with_tags(client, Thinking(opens), default) if opens else Thinking()


def _with_tags(client: EngineClient, found: Thinking, prompt: Sequence[int]) -> Thinking:
    end = client.decode(prompt[-_TAIL:])
    if not (tags := next((pair for pair in _TAGS if pair[0] in end or pair[1] in end), None)):
        return found
    start = client.encode_text("a")[:-1]  # any BOS token

    def ids(text: str) -> tuple[int, ...]:
        tokens = client.encode_text(text)
        return tuple(tokens[len(start) :] if tokens[: len(start)] == start else tokens)

    opening, closing = map(ids, tags)
    tag_ids = (opening[0], closing[0]) if len(opening) == len(closing) == 1 else None
    return replace(found, skip=ids(f"\n{tags[1]}\n\n") if found.opens else (), tag_ids=tag_ids)


def ends_in_block(client: EngineClient, prompt: Sequence[int]) -> bool:
    return client.decode(prompt[-_TAIL:]).rstrip().endswith(tuple(opening for opening, _ in _TAGS))


def split(text: str, *, opened: bool) -> tuple[str, str]:
    """A reply's thinking, with its tags, and its answer. With `opened`, the prompt ended inside the block."""
    if not opened and not text.lstrip().startswith(tuple(opening for opening, _ in _TAGS)):
        return "", text
    end = min((text.index(closing) + len(closing) for _, closing in _TAGS if closing in text), default=len(text))
    return text[:end], text[end:]
