"""Turns prompts into token ids that fit the server's context."""

import itertools
import random
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from specconform._base.errors import SetupError
from specconform._probing.sampler import PromptSampler
from specconform._probing.session import Session
from specconform._prompts import Prompt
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
    return prompt.text if prompt.text is not None else "\n\n".join(message["content"] for message in prompt.messages)


def misfit(context: int, input_tokens: int | None, output_tokens: int) -> str | None:
    wanted = input_tokens or _SHORTEST_PROMPT
    if wanted + output_tokens + _MARGIN <= context:
        return None
    needed = f"{wanted} tokens in, {output_tokens} out and {_MARGIN} for drafts"
    return f"{needed} do not fit a context of {context}; raise it"


def requests(
    session: Session,
    prompts: Sequence[Prompt],
    max_tokens: int,
    *,
    input_tokens: int | None = None,
    timed: bool = False,
    filler: Sequence[int] = (),
) -> list[CompletionRequest]:
    """Timed requests are streamed, and run to the limit so that each is the same work."""
    if problem := misfit(session.settings.context, input_tokens, max_tokens):
        raise SetupError(problem)
    room = session.settings.context - max_tokens - _MARGIN
    if len(known := session.encoded.prompts) > _MOST_KEPT:  # a soak sends new ones without end
        known.clear()
    new = {prompt.id: prompt for prompt in prompts if prompt.id not in known}
    with ThreadPoolExecutor(_ENCODERS) as encoders:  # the GPU is idle meanwhile
        known.update(zip(new, encoders.map(lambda prompt: _encode(session, prompt), new.values()), strict=True))
    encoded = [known[prompt.id] for prompt in prompts]
    if input_tokens:
        filler = filler or session.client.encode_text("\n\n".join(map(text_of, prompts)))
        encoded = [_lengthen(tokens, input_tokens, filler, p.id) for tokens, p in zip(encoded, prompts, strict=True)]
    return [
        CompletionRequest(prompt.id, _shorten(tokens, input_tokens or room), max_tokens, stream=timed, ignore_eos=timed)
        for prompt, tokens in zip(prompts, encoded, strict=True)
    ]


def of_workload(
    session: Session, sampler: PromptSampler, name: str, prompts: Sequence[Prompt], limit: int, *, timed: bool = False
) -> list[CompletionRequest]:
    """With the workload's input length and a token `limit`. No prompt affects another, so all servers get the same."""
    workload = sampler.workload(name)
    if not (length := workload.input_tokens):
        return requests(session, prompts, limit, timed=timed)
    fillers = session.encoded.filler
    if name not in fillers:
        text = "\n\n".join(map(text_of, sampler.pool(name).prompts[:_FILLER_PROMPTS]))
        # In pieces: a server may refuse to tokenize more than its context holds.
        piece = session.settings.context
        starts = range(0, min(len(text), 16 * length), piece)
        fillers[name] = [token for at in starts for token in session.client.encode_text(text[at : at + piece])]
    filler = fillers[name]
    if not workload.random:
        return requests(session, prompts, limit, input_tokens=length, timed=timed, filler=filler)
    vocabulary = range(min(_FIRST_ORDINARY_TOKEN, max(filler)), max(filler) + 1)
    shape = requests(session, prompts[:1], limit, input_tokens=length, timed=timed, filler=filler)
    return [
        replace(shape[0], prompt_id=p.id, prompt=tuple(random.Random(p.id).choices(vocabulary, k=length)))
        for p in prompts
    ]


def _encode(session: Session, prompt: Prompt) -> list[int]:
    if prompt.messages and session.chat:
        return session.client.encode_chat(prompt.messages, prompt.tools)
    return session.client.encode_text(text_of(prompt))


def _lengthen(tokens: list[int], length: int, filler: Sequence[int], name: str) -> list[int]:
    """Other prompts' text goes in front, after a few random tokens, so that no two requests share a prefix."""
    rng = random.Random(name)
    start = rng.randrange(len(filler))
    front = itertools.chain(rng.choices(filler, k=_UNIQUE_HEAD), filler[start:], itertools.cycle(filler))
    return [*itertools.islice(front, max(0, length - len(tokens))), *tokens]


def _shorten(tokens: list[int], length: int) -> tuple[int, ...]:
    """The middle goes: both ends hold the chat template."""
    if len(tokens) <= length:
        return tuple(tokens)
    return (*tokens[: length // 2], *tokens[length // 2 - length :])
