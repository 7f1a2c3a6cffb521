"""Requests that ordinary workloads lack. They are the same for every server of a group."""

import random
from collections.abc import Iterator
from dataclasses import replace

from specconform._matrix.matrix import REPETITIVE
from specconform._probing import encoding
from specconform._probing.job import Job
from specconform._probing.session import Session
from specconform._prompts import Prompt
from specconform.checks.identity import settings
from specconform.checks.identity.evidence import LONG_REPLY, SHORT_PROMPT
from specconform.engines.client import CompletionRequest

_AFTER_SHORT_PROMPT = 8
_UNUSED_CYCLES = 50_000


def short_prompts(session: Session, job: Job) -> Iterator[tuple[str, CompletionRequest]]:
    """A prompt of k + 1 tokens can pass for a verify step. The lengths go on, since the cache may serve a token."""
    lengths = range(1, job.case.k + 4)
    for length, cycle in zip(lengths, _cycles(job, len(lengths)), strict=True):
        tokens = tuple((session.client.encode_text(cycle) * length)[:length])
        yield session.client.decode(tokens), CompletionRequest(f"{SHORT_PROMPT}{length}", tokens, _AFTER_SHORT_PROMPT)


def long_replies(session: Session, job: Job) -> Iterator[tuple[str, CompletionRequest]]:
    """Alternates between an endless list, which any method can draft in part, and a story."""
    count, length = job.sizes.of(settings.LONG_REPLIES), job.sizes.of(settings.LONG_REPLY_TOKENS)
    for index, cycle in enumerate(_cycles(job, count)):
        first, second, third, *_ = cycle.split()
        steps = "".join(f"Step {n}: put the {first} by the {second}.\n" for n in (1, 2, 3))
        story = {"role": "user", "content": f"Write a very long story about a {first}, a {second} and a {third}."}
        name = f"{LONG_REPLY}{index}"
        prompt = Prompt(id=name, messages=(story,)) if index % 2 else Prompt(id=name, text=steps)
        (request,) = encoding.requests(session, [prompt], min(length, session.settings.context // 2))
        yield encoding.text_of(prompt), request


def identifiers(session: Session, job: Job) -> Iterator[tuple[str, CompletionRequest]]:
    """Lists of differing length to copy. Nothing but the prompt can tell a model what comes next in one."""
    count, most = job.sizes.of(settings.IDENTIFIER_LISTS), job.sizes.of(settings.IDENTIFIERS_PER_LIST)
    rng = random.Random(f"{job.sampler.seed} identifiers")
    for index in range(count):
        first, *rest = (rng.randbytes(rng.randint(3, 6)).hex() + "\n" for _ in range(2 + index % most))
        text = f"Keys:\n{first}{''.join(rest)}\nThe same keys:\n{first}"
        length = min(len(session.client.encode_text("".join(rest))), session.settings.context // 4)
        (request,) = encoding.requests(session, [Prompt(id=f"identifiers-{index}", text=text)], length)
        yield text, replace(request, max_tokens=max(length, _AFTER_SHORT_PROMPT))


def _cycles(job: Job, count: int) -> list[str]:
    indices = range(_UNUSED_CYCLES, _UNUSED_CYCLES + count)
    return list(map(encoding.text_of, job.sampler.numbered(settings.PROMPT_SALT, REPETITIVE, indices)))
