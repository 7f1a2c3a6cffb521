"""Turns prompts into token ids that fit the server's context."""

import itertools
from collections.abc import Sequence

from specconform._base.errors import SetupError
from specconform._engines.wire import Generation
from specconform._probes.session import Session
from specconform._prompts import Prompt

# Room for the last draft, and for the few tokens that engines keep back. The same for every k up to this, so that
# all the servers of a group get the same prompts.
_MARGIN = 32
_SHORTEST_PROMPT = 16


def text_of(prompt: Prompt) -> str:
    return prompt.text if prompt.text is not None else "\n\n".join(message["content"] for message in prompt.messages)


def misfit(context: int, input_tokens: int | None, output_tokens: int) -> str | None:
    wanted = input_tokens or _SHORTEST_PROMPT
    if wanted + output_tokens + _MARGIN <= context:
        return None
    return (
        f"{wanted} tokens in, {output_tokens} out and {_MARGIN} for drafts do not fit a context of {context}; raise it"
    )


def generations(
    session: Session,
    prompts: Sequence[Prompt],
    max_tokens: int,
    *,
    input_tokens: int | None = None,
    timed: bool = False,
) -> list[Generation]:
    """Timed requests are streamed, and run to the limit so that each is the same work."""
    assert session.settings
    if problem := misfit(session.settings.context, input_tokens, max_tokens):
        raise SetupError(problem)
    room = session.settings.context - max_tokens - _MARGIN
    encoded = [_encode(session, prompt) for prompt in prompts]
    if input_tokens:
        filler = [token for prompt in prompts for token in session.wire.encode_text(text_of(prompt))]
        encoded = [
            _lengthen(tokens, input_tokens, filler, index / len(encoded)) for index, tokens in enumerate(encoded)
        ]
    return [
        Generation(prompt.id, _shorten(tokens, input_tokens or room), max_tokens, stream=timed, ignore_eos=timed)
        for prompt, tokens in zip(prompts, encoded, strict=True)
    ]


def _encode(session: Session, prompt: Prompt) -> list[int]:
    if prompt.messages and session.chat:
        return session.wire.encode_chat(prompt.messages, prompt.tools)
    return session.wire.encode_text(text_of(prompt))


def _lengthen(tokens: list[int], length: int, filler: list[int], offset: float) -> list[int]:
    """Other prompts' text goes in front, from another place each time, so that no two requests share a prefix."""
    start = int(offset * len(filler))
    return [*itertools.islice(itertools.cycle(filler), start, start + max(0, length - len(tokens))), *tokens]


def _shorten(tokens: list[int], length: int) -> tuple[int, ...]:
    """The middle goes: both ends hold the chat template."""
    if len(tokens) <= length:
        return tuple(tokens)
    return (*tokens[: length // 2], *tokens[length // 2 - length :])
