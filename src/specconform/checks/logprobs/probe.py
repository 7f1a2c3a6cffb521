"""Asks both arms for logprobs: alone, streamed, of the prompt, and in a batch in which only some requests want them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from specconform._evidence.batches import BatchReply
from specconform._evidence.scores import Scored, Scores
from specconform._probing import encoding
from specconform._probing.job import Job
from specconform._probing.session import Session
from specconform.checks._shared import baseline_scoring as reference
from specconform.checks._shared import copy_prompts, scoring
from specconform.checks._shared.batches import BatchSender, request_of
from specconform.checks.logprobs.evidence import ALONE, BATCHED, OF_THE_PROMPT, STREAMED, WITHOUT, Logprobs
from specconform.checks.logprobs.settings import PROMPT_SALT, PROMPTS, REPLY_TOKENS
from specconform.engines.client import CompletionRequest

_AFTER_SCORED_PROMPT = 8  # tokens: they are not judged, and only give the drafter a few steps


def record(session: Session, job: Job) -> Iterator[Logprobs]:
    batches = BatchSender(session, tolerant=True)
    for kind, requests, concurrency in _plan(session, job, batches):
        batches.send(kind, requests, concurrency)
        yield Logprobs(batches=batches.done)


def _plan(session: Session, job: Job, batches: BatchSender) -> Iterator[tuple[str, list[CompletionRequest], int]]:
    count, length = job.sizes.of(PROMPTS), job.sizes.of(REPLY_TOKENS)
    real = job.sampler.numbered(PROMPT_SALT, job.sampler.first_workload, range(count // 2))
    # The cycles go first, where every kind of request takes from: any method drafts on them.
    without = copy_prompts.unsure_cycles(session, job, PROMPT_SALT, count // 2, length)
    without += encoding.requests(session, real, length)
    asking = [replace(request, logprobs=True) for request in without]
    yield ALONE, asking, 1
    yield STREAMED, [replace(request, stream=True) for request in asking[: count // 2]], 1
    batch = [*asking, *without[: count // 2]]
    if short := [request for request in without if scoring.reads_off_prompt(session, request.prompt)]:
        scored = [replace(request, score_last=min(length, len(request.prompt) - 1)) for request in short]
        yield OF_THE_PROMPT, [replace(request, max_tokens=min(length, _AFTER_SCORED_PROMPT)) for request in scored], 1
        batch += scored[-1:]
    yield BATCHED, batch, len(batch)
    if not any(each.drafts and each.drafts.proposed for each in batches.done if each.kind in (ALONE, STREAMED)):
        yield WITHOUT, without[: count // 2], 1  # to show that the server speculates at all


def repeat(session: Session, earlier: Sequence[tuple[Job, Logprobs]]) -> Iterator[Logprobs]:
    batches = BatchSender(session, tolerant=True)
    for batch in earlier[0][1].batches:  # the plan is the same for every server of a group
        if batch.kind != WITHOUT:
            batches.repeat(batch)
    yield Logprobs(batches=batches.done)
    alone = batches.done[0]
    answers = [answer for batch in batches.done for answer in batch.answers if answer.asked.logprobs]
    if any(batch.rejection for batch in batches.done) or any(len(a.values) != len(a.tokens) for a in answers):
        return  # its logprobs are not fit to measure noise on
    requests = {answer.asked.prompt_id: request_of(answer.asked) for answer in alone.answers}
    # Its later replies to the same prompts came from the cache, which is noise of its own.
    again = tuple(map(_as_scored, answers[len(alone.answers) :]))
    own = Scores(reference={a.asked.prompt_id: _as_scored(a) for a in alone.answers}, repeats=again, outputs=())
    # The prompts that stay out of the batch have their replies computed as a prompt, on any engine.
    half = list(requests)[: len(requests) // 2]
    together = reference.Batch.like(session, half, [(job.case, len(requests)) for job, _ in earlier])
    # Bypassing the cache is one more way to compute a prefix, and is how the speculative server first met it.
    fresh = {name: replace(request, recompute=True) for name, request in requests.items()}
    yield Logprobs(batches=batches.done, noise=reference.with_noise(session, own, fresh, together))


def _as_scored(answer: BatchReply) -> Scored:
    positions = scoring.positions(answer.tokens, [dict(value.top) for value in answer.values])
    return Scored(prompt_id=answer.asked.prompt_id, tokens=answer.tokens, positions=positions)
