"""Sends requests that share prefixes, continue each other, follow unlike ones and follow cancelled ones."""

import random
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from specconform._evidence.batches import Sampling, StoredRequest
from specconform._evidence.scores import Scores
from specconform._matrix.matrix import REPETITIVE
from specconform._probing import encoding
from specconform._probing.job import Job
from specconform._probing.session import Session
from specconform.checks._shared import baseline_scoring as reference
from specconform.checks._shared.batches import BatchSender
from specconform.checks.state import blocks_probe, changes_probe
from specconform.checks.state import evidence as kinds
from specconform.checks.state.changes_judge import leaks
from specconform.checks.state.evidence import NEW, Changed, Replayed, Series
from specconform.checks.state.judge import judged
from specconform.checks.state.settings import LATER_TURNS, LONG_PROMPT_TOKENS, PROMPT_SALT, REPLY_TOKENS, ROUNDS
from specconform.engines.client import CompletionRequest

_TURN_TOKENS = 5
_UNRULY = Sampling(temperature=1.5, frequency_penalty=1.5, presence_penalty=1.5)


def record(session: Session, job: Job) -> Iterator[Series]:
    batches = BatchSender(session)
    block, replicas = session.client.cache_block(session.settings), session.layout.replicas
    for index in range(job.sizes.of(ROUNDS)):
        _round(batches, job, index)
        yield (series := Series(batches=batches.done, cache_block=block, replicas=replicas))
    if blocks := blocks_probe.cross(session, job, series.batches[0].answers[0].asked.max_tokens):
        yield (series := series.model_copy(update={"blocks": blocks}))
    for changed in changes_probe.change(session, series.repeated_after_changes):
        yield (series := series.model_copy(update={"changes": (*series.changes, changed)}))


def _round(batches: BatchSender, job: Job, index: int) -> None:
    session, rng = batches.session, random.Random(f"{job.sampler.seed} state {index}")
    long, short = _prompts(session, job, index)

    def send(kind: str, request: CompletionRequest) -> tuple[int, ...]:
        return batches.send(kind, [request]).answers[0].tokens

    reply = send(NEW, long)
    send(kinds.AGAIN, long)
    turn = long
    for _ in range(job.sizes.of(LATER_TURNS)):
        # The cache now holds the reply, and beyond its end perhaps drafts that were thrown away.
        turn = _with_prompt(long, turn.prompt + reply + short.prompt[-_TURN_TOKENS:] + long.prompt[-_TURN_TOKENS:])
        reply = send(kinds.LATER_TURN, turn)
    send(kinds.SHORTER_THAN_CACHED, long)
    send(NEW, short)
    fork = rng.randrange(len(long.prompt) * 3 // 4, len(long.prompt))
    send(kinds.SHARED_PREFIX, _with_prompt(long, long.prompt[:fork] + short.prompt[-_TURN_TOKENS:]))
    cancelled = replace(short, stream=True, max_tokens=4 * short.max_tokens, hang_up_after=rng.randint(2, 3))
    disturbances = [
        (kinds.ONE_TOKEN, replace(long, max_tokens=1), short),
        (kinds.ENDED_IN_DRAFT, replace(short, max_tokens=3), long),
        (kinds.SAMPLED, replace(short, max_tokens=6, sampling=_UNRULY), short),
        (kinds.CANCELLED, cancelled, short),
    ]
    rng.shuffle(disturbances)
    for what, disturbance, request in disturbances:
        send(what, disturbance)
        send(kinds.AFTER[what], request)
    batches.send(kinds.BESIDE_CANCELLED, [cancelled, long], 2)
    # By now the server has noticed for sure that the client is gone.
    send(kinds.AFTER[kinds.CANCELLED], long)


def _prompts(session: Session, job: Job, index: int) -> tuple[CompletionRequest, CompletionRequest]:
    """A prompt from the workload, where a damaged cache shows most, and a word cycle, on which any method drafts."""
    length, prefix = job.sizes.of(REPLY_TOKENS), job.sizes.of(LONG_PROMPT_TOKENS)
    length = min(length, session.settings.context // 16)
    (real,) = job.sampler.numbered(PROMPT_SALT, job.sampler.first_workload, range(index, index + 1))
    (cycle,) = job.sampler.numbered(PROMPT_SALT, REPETITIVE, range(index, index + 1))
    # Some caches keep nothing but whole blocks of hundreds of tokens, so the first prompt is long.
    wanted = min(prefix, session.settings.context // 3) if index == 0 else None
    (long,) = encoding.requests(session, [real], 8 * length, input_tokens=wanted)
    (short,) = encoding.requests(session, [cycle], 4 * length)
    return replace(long, max_tokens=length), replace(short, max_tokens=length)


def _with_prompt(request: CompletionRequest, prompt: tuple[int, ...]) -> CompletionRequest:
    return replace(request, prompt_id=f"{request.prompt_id}+{zlib.crc32(repr(prompt).encode()):08x}", prompt=prompt)


def repeat(session: Session, earlier: Sequence[tuple[Job, Series]]) -> Iterator[Replayed]:
    replays: dict[tuple[StoredRequest, ...], Series] = {}
    for _, series in earlier:
        if _requests(series) not in replays:
            batches = BatchSender(session)
            again = tuple(map(batches.repeat, series.batches))
            blocks = series.blocks and blocks_probe.repeat(session, series.blocks)
            replays[_requests(series)] = Series(batches=again, blocks=blocks)
    by_case = {job.case.id: replays[_requests(series)] for job, series in earlier}
    yield Replayed(series=by_case)
    both = [*(series for _, series in earlier), *replays.values()]
    answers = [answer for series in both for _, answer in judged(series)]
    requests = {
        each.prompt_id: CompletionRequest(each.prompt_id, each.prompt, each.max_tokens, logprobs=True, recompute=True)
        for each in (answer.asked for answer in answers)
    }
    shortest = sorted(requests, key=lambda name: len(requests[name].prompt))
    batch = reference.Batch.like(session, shortest[: (len(shortest) + 1) // 2], [(job.case, 2) for job, _ in earlier])
    for scores in reference.compare(session, requests, ((a.asked.prompt_id, a.tokens) for a in answers), batch):
        yield (replayed := Replayed(series=by_case, scores=scores))
    # Last, since a route may leave the baseline unfit to score.
    suspects = {changed.kind for _, series in earlier for changed in series.changes if _is_suspect(changed, scores)}
    for changed in changes_probe.change(session, next(iter(replays.values())).repeated_after_changes, suspects):
        yield (replayed := replayed.model_copy(update={"changes": (*replayed.changes, changed)}))


def _is_suspect(changed: Changed, scores: Scores) -> bool:
    answers = (answer for batch in changed.batches for answer in batch.finished)
    differs = any(answer.tokens != scores.reference[answer.asked.prompt_id].tokens for answer in answers)
    return bool(differs or changed.fault or leaks(changed))


def _requests(series: Series) -> tuple[StoredRequest, ...]:
    batches = *series.batches, *(series.blocks.batches if series.blocks else ())
    return tuple(answer.asked for batch in batches for answer in batch.answers)
