"""Sends every kind of request on which a drafter has been seen to give up, one at a time, and counts its drafts."""

import math
from collections.abc import Iterator
from dataclasses import replace

from specconform._matrix.matrix import REPETITIVE
from specconform._matrix.profiles import BATCH_CONCURRENCY
from specconform._probing import encoding
from specconform._probing.job import Job
from specconform._probing.session import Session
from specconform.checks._shared.batches import BatchSender
from specconform.checks.drafting import evidence as kinds
from specconform.checks.drafting.evidence import FIRST, LONG, ONE_STEP, TOGETHER, Drafting
from specconform.checks.drafting.judge import period
from specconform.checks.drafting.settings import LONGEST_PROMPT, PROMPT_SALT, STEPS_PER_REPLY
from specconform.engines.client import CompletionRequest

_FEWEST_TOKENS = 12
_LONG_REPLY_STEPS = 8
_MANY_STEPS = 10
_SHORTEST_RUNG = 128
_LONG_CYCLE = 192


def record(session: Session, job: Job) -> Iterator[Drafting]:
    batches = BatchSender(session)
    for kind, requests in _plan(session, job, batches):
        batches.send(kind, requests, len(requests))
        yield Drafting(shape=session.client._shape, batches=batches.done)


def _plan(session: Session, job: Job, batches: BatchSender) -> Iterator[tuple[str, list[CompletionRequest]]]:
    step, width = job.case.k + 1, job.sizes.of(BATCH_CONCURRENCY)
    # A whole number of full steps, so that a perfect drafter never has its last draft cut short.
    steps = max(job.sizes.of(STEPS_PER_REPLY), math.ceil(_FEWEST_TOKENS / step))
    most = max(1, session.settings.context // 4 // step)
    length = 1 + step * min(steps, most)
    name = REPETITIVE if job.case.is_prompt_lookup else job.sampler.first_workload
    prompts = job.sampler.numbered(PROMPT_SALT, REPETITIVE, range(width // 2 + 1))
    prompts += job.sampler.numbered(PROMPT_SALT, name, range(width, width + width // 2))
    late, *first = encoding.requests(session, prompts, length)
    for request in first:
        yield FIRST, [request]
    followed = (request for request, batch in zip(first, batches.done, strict=True) if period(batch.answers[0]))
    if (cycle := next(followed, None)) is None:
        # A model that is not drawn in by a few turns may be by many.
        prompt = _repeated(first[0].prompt, session.settings.context // 4)[:_LONG_CYCLE]
        first.append(cycle := replace(first[0], prompt_id=f"{first[0].prompt_id}@{len(prompt)}", prompt=prompt))
        yield FIRST, [cycle]
        if not period(batches.done[-1].answers[0]):
            accepted = [batch.drafts.accepted if batch.drafts else 0 for batch in batches.done]
            cycle = first[accepted.index(max(accepted))]
    yield ONE_STEP, [replace(cycle, max_tokens=1 + step)]
    yield TOGETHER, first
    for _ in range(2):
        yield kinds.AGAIN, [cycle]
    yield kinds.CACHE_OFF, [replace(cycle, recompute=True)]
    yield kinds.MANY_STEPS, [replace(cycle, max_tokens=1 + step * min(_MANY_STEPS, most))]
    longer = 1 + step * min(max(steps, _LONG_REPLY_STEPS), most)
    yield kinds.STREAMED, [replace(cycle, stream=True, max_tokens=longer)]
    for request in _ladder(session, job, cycle):
        yield LONG, [request]
    yield kinds.AFTER_LONG, [cycle]
    yield kinds.LAST, [late]


def _ladder(session: Session, job: Job, cycle: CompletionRequest) -> Iterator[CompletionRequest]:
    """Prompts up to the context. A drafter's own context is a power of two as a rule, so each reply crosses one."""
    context = min(session.settings.context, session.settings.kv_tokens or session.settings.context)
    longest = min(context, job.sizes.of(LONGEST_PROMPT)) - cycle.max_tokens - 2 * (job.case.k + 4)
    # One text throughout, so that the prefix cache pays for all but the longest.
    tokens = _repeated(cycle.prompt, longest)
    rungs = (2**power - cycle.max_tokens // 2 for power in range(longest.bit_length()) if 2**power >= _SHORTEST_RUNG)
    for length in (*rungs, longest):
        if length > len(cycle.prompt):
            yield replace(cycle, prompt_id=f"{cycle.prompt_id}@{length}", prompt=tokens[:length])


def _repeated(prompt: tuple[int, ...], more: int) -> tuple[int, ...]:
    """The prompt, with its cycle carried on for at least `more` tokens."""
    turn = next((prompt[-n:] for n in range(2, len(prompt) // 2) if prompt[-n:] == prompt[-2 * n : -n]), prompt)
    return prompt + turn * (more // len(turn) + 1)
