"""Turns prompts into token ids that fit the server's context."""

import itertools
import json
import random
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from specconform._base.errors import SetupError
from specconform._probing.sampler import PromptSampler, without_media
from specconform._probing.session import Session
from specconform._prompts import Prompt, text_in
from specconform.engines.client import CompletionRequest

# Room for the last draft, and for the few tokens that engines keep back. The same for every k up to this, so that
# all the servers of a group get the same prompts.
_MARGIN = 32
_SHORTEST_PROMPT = 16
_ENCODERS = 8
_MOST_KEPT = 10_000
_FILLER_PROMPTS = 400
_UNIQUE_HEAD = 4
# Vocabularies keep their special tokens among the lowest ids, or above every ordinary one.
_FIRST_ORDINARY_TOKEN = 256


def text_of(prompt: Prompt) -> str:
    return prompt.text if prompt.text is not None else "\n\n".join(map(text_in, prompt.messages))


def misfit(context: int, input_tokens: int | None, output_tokens: int) -> str | None:
    wanted = input_tokens or _SHORTEST_PROMPT
    if wanted + output_tokens + _MARGIN <= context:
        return None
    needed = f"{wanted} tokens in, {output_tokens} out and {_MARGIN} for drafts"
    return f"{needed} do not fit a context of {context}; raise it"


def require_room(session: Session, input_tokens: int | None, output_tokens: int) -> None:
    if problem := misfit(session.settings.context, input_tokens, output_tokens):
        raise SetupError(problem)


def room(context: int, taken: int) -> int:
    """The tokens that a prompt leaves for its reply, or a reply for its prompt."""
    return context - taken - _MARGIN


def requests(
    session: Session,
    prompts: Sequence[Prompt],
    max_tokens: int,
    *,
    input_tokens: int | None = None,
    timed: bool = False,
    stream: bool = False,
    filler: Sequence[int] = (),
) -> list[CompletionRequest]:
    """Timed requests are streamed, and run to the limit so that each is the same work."""
    require_room(session, input_tokens, max_tokens)
    encoded = encode_plainly(session, prompts)
    if input_tokens:
        filler = filler or session.client.encode_text("\n\n".join(map(text_of, prompts)))
        encoded = [_lengthen(tokens, input_tokens, filler, p.id) for tokens, p in zip(encoded, prompts, strict=True)]
    length = input_tokens or room(session.settings.context, max_tokens)
    return [
        CompletionRequest(prompt.id, shorten(tokens, length), max_tokens, stream=timed or stream, ignore_eos=timed)
        for prompt, tokens in zip(prompts, encoded, strict=True)
    ]


def of_workload(
    session: Session, sampler: PromptSampler, name: str, prompts: Sequence[Prompt], limit: int, *, timed: bool = False
) -> list[CompletionRequest]:
    """Greedy, with the workload's input length and a token `limit`. For its settings too, see `workloads`."""
    if not (length := sampler.workload(name).input_tokens):
        return requests(session, prompts, limit, timed=timed)
    require_room(session, length, limit)
    pairs = zip(prompts, encode_plainly(session, prompts), strict=True)
    return [
        CompletionRequest(p.id, tuple(at_input_length(session, sampler, name, p, tokens)), limit, timed, timed)
        for p, tokens in pairs
    ]


def at_input_length(
    session: Session, sampler: PromptSampler, name: str, prompt: Prompt, tokens: list[int]
) -> list[int]:
    """No prompt affects another, so all servers get the same."""
    workload = sampler.workload(name)
    if not (length := workload.input_tokens):
        return tokens
    filler = filler_of(session, sampler, name, length)
    if workload.random:
        highest = max(filler)
        return random.Random(prompt.id).choices(range(min(_FIRST_ORDINARY_TOKEN, highest), highest + 1), k=length)
    return list(shorten(_lengthen(tokens, length, filler, prompt.id), length))


def filler_of(session: Session, sampler: PromptSampler, name: str, length: int) -> list[int]:
    """The text of a workload's prompts, to make one of them this long."""
    fillers, key = session.encoded.filler, f"{name} {length}"
    if key not in fillers:
        text = "\n\n".join(map(text_of, sampler.pool(name).prompts[:_FILLER_PROMPTS]))
        # In pieces: a server may refuse to tokenize more than its context holds.
        piece = session.settings.context
        starts = range(0, min(len(text), 16 * length), piece)
        fillers[key] = [token for at in starts for token in session.client.encode_text(text[at : at + piece])]
    return fillers[key]


def encode_plainly(session: Session, prompts: Sequence[Prompt]) -> list[list[int]]:
    return [tokens or [] for tokens in encode(session, prompts, [{}] * len(prompts))]


def encode(
    session: Session, prompts: Sequence[Prompt], template_kwargs: Sequence[Mapping[str, Any]], *, keep: bool = True
) -> list[list[int] | None]:
    """Without any images. None where the engine takes such `chat_template_kwargs` only on its chat route."""
    if len(known := session.encoded.prompts if keep else {}) > _MOST_KEPT:  # a soak sends new ones without end
        known.clear()
    asked = list(zip(prompts, template_kwargs, strict=True))
    keys = [f"{prompt.id} {json.dumps(kwargs)}" for prompt, kwargs in asked]
    new = {key: pair for key, pair in zip(keys, asked, strict=True) if key not in known}
    with ThreadPoolExecutor(_ENCODERS) as encoders:  # the GPU is idle meanwhile
        found = zip(new, encoders.map(lambda pair: _encode(session, *pair), new.values()), strict=True)
        known.update((key, tokens) for key, tokens in found if tokens is not None)
    return [known.get(key) for key in keys]


def _encode(session: Session, prompt: Prompt, template_kwargs: Mapping[str, Any]) -> list[int] | None:
    if not prompt.messages or not session.chat:
        return session.client.encode_text(text_of(prompt))
    messages = without_media(prompt).messages
    if template_kwargs:
        return session.client.encode_chat_with(messages, prompt.tools, template_kwargs)
    return session.client.encode_chat(messages, prompt.tools)


def _lengthen(tokens: list[int], length: int, filler: Sequence[int], name: str) -> list[int]:
    """Other prompts' text goes in front, after a few random tokens, so that no two requests share a prefix."""
    rng = random.Random(name)
    start = rng.randrange(len(filler))
    front = itertools.chain(rng.choices(filler, k=_UNIQUE_HEAD), filler[start:], itertools.cycle(filler))
    return [*itertools.islice(front, max(0, length - len(tokens))), *tokens]


def shorten(tokens: Sequence[int], length: int) -> tuple[int, ...]:
    """The middle goes: both ends hold the chat template."""
    if len(tokens) <= length:
        return tuple(tokens)
    return (*tokens[: length // 2], *tokens[length // 2 - length :])
