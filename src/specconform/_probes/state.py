"""Sends requests that share prefixes, continue each other, follow unlike ones and follow cancelled ones."""

import random
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from specconform._checks.state import judged
from specconform._engines.wire import Generation
from specconform._evidence import state as kinds
from specconform._evidence.state import NEW, Replayed, Series
from specconform._evidence.trials import Asked, Sampling
from specconform._matrix.matrix import REPETITIVE
from specconform._probes import encoding, reference
from specconform._probes.probe import Job, Probe
from specconform._probes.session import Session
from specconform._probes.trials import Trials

_TURN_TOKENS = 5
_UNRULY = Sampling(temperature=1.5, frequency_penalty=1.5, presence_penalty=1.5)


def record(session: Session, job: Job) -> Iterator[Series]:
    assert session.settings
    trials = Trials(session)
    for index in range(job.sizes.pick(1, 2, 4, 8)):
        _round(trials, job, index)
        yield Series(trials=trials.done, cache_block=session.wire.cache_block(session.settings))


def _round(trials: Trials, job: Job, index: int) -> None:
    session, luck = trials.session, random.Random(f"{job.supply.seed} state {index}")
    long, short = _prompts(session, job, index)

    def send(kind: str, request: Generation) -> tuple[int, ...]:
        return trials.send(kind, [request]).answers[0].tokens

    reply = send(NEW, long)
    send(kinds.AGAIN, long)
    turn = long
    for _ in range(job.sizes.pick(1, 2, 3, 3)):
        # The cache now holds the reply, and beyond its end perhaps drafts that were thrown away.
        turn = _with_prompt(long, turn.prompt + reply + short.prompt[-_TURN_TOKENS:] + long.prompt[-_TURN_TOKENS:])
        reply = send(kinds.LATER_TURN, turn)
    send(kinds.SHORTER_THAN_CACHED, long)
    send(NEW, short)
    fork = luck.randrange(len(long.prompt) * 3 // 4, len(long.prompt))
    send(kinds.SHARED_PREFIX, _with_prompt(long, long.prompt[:fork] + short.prompt[-_TURN_TOKENS:]))
    cancelled = replace(short, stream=True, max_tokens=4 * short.max_tokens, hang_up_after=luck.randint(2, 3))
    disturbances = [
        (kinds.ONE_TOKEN, replace(long, max_tokens=1), short),
        (kinds.ENDED_IN_DRAFT, replace(short, max_tokens=3), long),
        (kinds.SAMPLED, replace(short, max_tokens=6, sampling=_UNRULY), short),
        (kinds.CANCELLED, cancelled, short),
    ]
    luck.shuffle(disturbances)
    for what, disturbance, request in disturbances:
        send(what, disturbance)
        send(kinds.AFTER[what], request)
    trials.send(kinds.BESIDE_CANCELLED, [cancelled, long], 2)
    # By now the server has noticed for sure that the client is gone.
    send(kinds.AFTER[kinds.CANCELLED], long)


def _prompts(session: Session, job: Job, index: int) -> tuple[Generation, Generation]:
    """A prompt from the workload, where a damaged cache shows most, and a word cycle, on which any method drafts."""
    assert session.settings
    length, prefix = job.sizes.pick((12, 0), (24, 2304), (32, 4608), (32, 8192))
    length = min(length, session.settings.context // 16)
    (real,) = job.supply.numbered("state", job.supply.first_workload, range(index, index + 1))
    (cycle,) = job.supply.numbered("state", REPETITIVE, range(index, index + 1))
    # Some caches keep nothing but whole blocks of hundreds of tokens, so the first prompt is long.
    wanted = min(prefix, session.settings.context // 3) if index == 0 else None
    (long,) = encoding.generations(session, [real], 8 * length, input_tokens=wanted)
    (short,) = encoding.generations(session, [cycle], 4 * length)
    return replace(long, max_tokens=length), replace(short, max_tokens=length)


def _with_prompt(request: Generation, prompt: tuple[int, ...]) -> Generation:
    return replace(request, prompt_id=f"{request.prompt_id}+{zlib.crc32(repr(prompt).encode()):08x}", prompt=prompt)


def repeat(session: Session, earlier: Sequence[tuple[Job, Series]]) -> Iterator[Replayed]:
    replays: dict[tuple[Asked, ...], Series] = {}
    for _, series in earlier:
        if _requests(series) not in replays:
            trials = Trials(session)
            replays[_requests(series)] = Series(trials=tuple(map(trials.repeat, series.trials)))
    by_case = {job.case.id: replays[_requests(series)] for job, series in earlier}
    yield Replayed(series=by_case)
    both = [*(series for _, series in earlier), *replays.values()]
    answers = [answer for series in both for _, answer in judged(series)]
    requests = {
        asked.prompt_id: Generation(asked.prompt_id, asked.prompt, asked.max_tokens, logprobs=True, recompute=True)
        for asked in (answer.asked for answer in answers)
    }
    shortest = sorted(requests, key=lambda name: len(requests[name].prompt))
    batch = reference.Batch.like(session, shortest[: (len(shortest) + 1) // 2], [(job.case, 2) for job, _ in earlier])
    for scores in reference.compare(session, requests, ((a.asked.prompt_id, a.tokens) for a in answers), batch):
        yield Replayed(series=by_case, scores=scores)


def _requests(series: Series) -> tuple[Asked, ...]:
    return tuple(answer.asked for trial in series.trials for answer in trial.answers)


PROBE = Probe("state", Series, record, Replayed, repeat, borrows_noise=True)
