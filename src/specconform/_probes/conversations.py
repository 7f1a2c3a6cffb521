"""Has a server render sample conversations, to see what its chat template does with them."""

import contextlib
from collections.abc import Sequence

from specconform._checks.template import PLAIN, VARIANTS, WITH_SYSTEM
from specconform._client.control import ControlError
from specconform._evidence.probes import Conversations, IdentityPrompt
from specconform._probes.session import Session

_FIRST = "My parcel is for {} and weighs two kilos."
_LAST = "{} is the day I sent it. Tell me when it will arrive, and say it in {}."


def _conversation(town: str = "Lisbon", day: str = "Yesterday", language: str = "English") -> list[dict[str, str]]:
    return [
        {"role": "user", "content": _FIRST.format(town)},
        {"role": "assistant", "content": "Thank you. When did you send it?"},
        {"role": "user", "content": _LAST.format(day, language)},
    ]


def render(session: Session) -> Conversations:
    variants = _conversation(town="Oslo"), _conversation(day="Today"), _conversation(language="French")
    system = {"role": "system", "content": "You work at a post office."}
    samples = {PLAIN: _conversation(), **dict(zip(VARIANTS, variants, strict=True))}
    rendered = {}
    for name, messages in (samples | {WITH_SYSTEM: [system, *_conversation()]}).items() if session.chat else ():
        # A model may have no template, or one that refuses a system message. Any other trouble shows in the next step.
        with contextlib.suppress(ControlError):
            rendered[name] = _rendered(session, messages)
        if PLAIN not in rendered:
            break
    return rendered


def _rendered(session: Session, messages: Sequence[dict[str, str]]) -> IdentityPrompt:
    tokens = tuple(session.wire.encode_chat(messages, ()))
    text = "\n\n".join(message["content"] for message in messages)
    return IdentityPrompt(text=text, tokens=tokens, rendered=session.wire.decode(tokens))
