"""Has a server render sample conversations, to see what its chat template does with them."""

import contextlib
from collections.abc import Sequence

from specconform._client.control import ControlError
from specconform._evidence.scores import Conversations, RenderedPrompt
from specconform._probing.session import Session
from specconform.checks._shared.template import BASIC, LONG, WITH_SYSTEM

_FIRST = "My parcel is for {} and weighs two kilos."
_LAST = "{} is the day I sent it. Tell me when it will arrive, and say it in {}."
_LINES = 60  # twice over, they make about 4,500 characters


def _conversation(town: str = "Lisbon", day: str = "Yesterday", language: str = "English") -> list[dict[str, str]]:
    return [
        {"role": "user", "content": _FIRST.format(town)},
        {"role": "assistant", "content": "Thank you. When did you send it?"},
        {"role": "user", "content": _LAST.format(day, language)},
    ]


def _long(town: str = "Lisbon", thing: str = "books", language: str = "English") -> list[dict[str, str]]:
    filler = [f"Parcel {number} is like the one before it." for number in range(_LINES)]
    lines = _FIRST.format(town), *filler, f"They all hold {thing}.", *filler, _LAST.format("Yesterday", language)
    return [{"role": "user", "content": "\n".join(lines)}]


def _samples() -> dict[str, list[dict[str, str]]]:
    system = {"role": "system", "content": "You work at a post office."}
    return {
        BASIC: _conversation(),
        "first_turn": _conversation(town="Oslo"),
        "last_turn_start": _conversation(day="Today"),
        "last_turn_end": _conversation(language="French"),
        WITH_SYSTEM: [system, *_conversation()],
        "system_first_turn": [system, *_conversation(town="Oslo")],
        "system_last_turn": [system, *_conversation(language="French")],
        LONG: _long(),
        "long_start": _long(town="Oslo"),
        "long_middle": _long(thing="shoes"),
        "long_end": _long(language="French"),
    }


def render(session: Session) -> Conversations:
    rendered = {}
    for name, messages in _samples().items() if session.chat else ():
        # A model may have no template, or one that refuses a system message. Any other trouble shows in the next step.
        with contextlib.suppress(ControlError):
            rendered[name] = _rendered(session, messages)
        if BASIC not in rendered:
            break
    return rendered


def _rendered(session: Session, messages: Sequence[dict[str, str]]) -> RenderedPrompt:
    tokens = tuple(session.client.encode_chat(messages, ()))
    text = "\n\n".join(message["content"] for message in messages)
    return RenderedPrompt(text=text, tokens=tokens, rendered=session.client.decode(tokens))
