"""Requests that ordinary workloads lack. They are the same for every server of a group."""

import random
from collections.abc import Iterator
from dataclasses import replace

from specconform._engines.wire import Generation
from specconform._evidence.probes import LONG_REPLY, SHORT_PROMPT
from specconform._matrix.matrix import REPETITIVE
from specconform._probes import encoding
from specconform._probes.probe import Job
from specconform._probes.session import Session
from specconform._prompts import Prompt

_AFTER_SHORT_PROMPT = 8
_TWO_TURNS = 21
_UNUSED_CYCLES = 50_000


def short_prompts(session: Session, job: Job) -> Iterator[tuple[str, Generation]]:
    """A prompt of k + 1 tokens can pass for a verify step. The lengths go on, since the cache may serve a token."""
    lengths = range(1, job.case.k + 4)
    for length, cycle in zip(lengths, _cycles(job, len(lengths)), strict=True):
        tokens = tuple((session.wire.encode_text(cycle) * length)[:length])
        yield session.wire.decode(tokens), Generation(f"{SHORT_PROMPT}{length}", tokens, _AFTER_SHORT_PROMPT)


def long_replies(session: Session, job: Job) -> Iterator[tuple[str, Generation]]:
    """In turn a list that has no end, which any method can draft in part, and a story."""
    assert session.settings
    count, length = job.sizes.pick((1, 96), (2, 384), (4, 1024), (6, 4096))
    for index, cycle in enumerate(_cycles(job, count)):
        first, second, third, *_ = cycle.split()
        steps = "".join(f"Step {n}: put the {first} by the {second}.\n" for n in (1, 2, 3))
        story = {"role": "user", "content": f"Write a very long story about a {first}, a {second} and a {third}."}
        name = f"{LONG_REPLY}{index}"
        prompt = Prompt(id=name, messages=(story,)) if index % 2 else Prompt(id=name, text=steps)
        (request,) = encoding.generations(session, [prompt], min(length, session.settings.context // 2))
        yield encoding.text_of(prompt), request


def identifiers(session: Session, job: Job) -> Iterator[tuple[str, Generation]]:
    """Lists of differing length to copy. Nothing but the prompt can tell a model what comes next in one."""
    assert session.settings
    count, most = job.sizes.pick((3, 2), (16, 8), (48, 8), (192, 12))
    luck = random.Random(f"{job.supply.seed} identifiers")
    for index in range(count):
        first, *rest = (luck.randbytes(luck.randint(3, 6)).hex() + "\n" for _ in range(2 + index % most))
        text = f"Keys:\n{first}{''.join(rest)}\nThe same keys:\n{first}"
        length = min(len(session.wire.encode_text("".join(rest))), session.settings.context // 4)
        (request,) = encoding.generations(session, [Prompt(id=f"identifiers-{index}", text=text)], length)
        yield text, replace(request, max_tokens=max(length, _AFTER_SHORT_PROMPT))


def unsure_cycles(session: Session, job: Job, check: str, count: int, max_tokens: int) -> list[Generation]:
    """Two turns of a cycle and a little more: enough for a look-up, and too few to make a model sure."""
    cycles = encoding.generations(session, job.supply.numbered(check, REPETITIVE, range(count)), max_tokens)
    return [replace(cycle, prompt=cycle.prompt[:_TWO_TURNS]) for cycle in cycles]


def _cycles(job: Job, count: int) -> list[str]:
    prompts = job.supply.numbered("identity", REPETITIVE, range(_UNUSED_CYCLES, _UNUSED_CYCLES + count))
    return [encoding.text_of(prompt) for prompt in prompts]
