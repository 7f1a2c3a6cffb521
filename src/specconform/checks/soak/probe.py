"""Sends round after round of mixed traffic, each of the same shape and with new prompts."""

import itertools
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median_low

from specconform._base import clock
from specconform._evidence.batches import Sampling
from specconform._matrix.profiles import BATCH_CONCURRENCY, TIMED_TOKENS
from specconform._probing import encoding
from specconform._probing.job import Job
from specconform._probing.session import Session
from specconform.checks.soak import judge, tool_chats, tool_probe
from specconform.checks.soak.evidence import Round, Soak
from specconform.checks.soak.settings import PROMPT_SALT, REQUESTS_PER_ROUND, SoakSettings
from specconform.engines.client import CompletionRequest

_SAVE_SECONDS = 10
_STRETCH_SECONDS = 300  # other work is judged stretch by stretch, or a long soak would dilute it


def record(session: Session, job: Job) -> Iterator[Soak]:
    deadline = clock.now() + job.case.settings(SoakSettings).seconds
    for soak in _soak(session, job, itertools.takewhile(lambda _: clock.now() < deadline, itertools.count())):
        yield soak
    chats, lack = tool_probe.record(session, job)  # after the rounds, whose trend they would disturb
    yield Soak(rounds=soak.rounds, tool_chats=chats, no_tool_chats=lack)


def repeat(session: Session, earlier: Sequence[tuple[Job, Soak]]) -> Iterator[Soak]:
    """Only the part that has something to explain."""
    job, rounds = earlier[0][0], [len(soak.rounds) for _, soak in earlier if judge.has_trend_to_explain(soak)]
    for soak in _soak(session, job, iter(range(max(rounds, default=0)))):
        yield soak
    if doubted := [each.tool_chats for _, each in earlier if tool_chats.in_doubt(each.tool_chats)]:
        yield Soak(rounds=soak.rounds, tool_chats=tool_probe.repeat(session, job, doubted))


def _soak(session: Session, job: Job, numbers: Iterator[int]) -> Iterator[Soak]:
    rounds: list[Round] = []
    began, saved = clock.now(), time.monotonic()
    for number in numbers:
        requests, start = _requests(session, job, number), time.perf_counter()
        stretch = f"from second {(clock.now() - began) // _STRETCH_SECONDS * _STRETCH_SECONDS:.0f}"
        traffic = session.send(requests, job.sizes.of(BATCH_CONCURRENCY), timed_as=stretch).traffic
        rounds.append(
            Round(
                requests=len(requests),
                tokens=sum(reply.count for reply in traffic.replies),
                seconds=traffic.seconds,
                drafts=traffic.drafts,
                memory=median_low(reading.used for reading in session.watch.since(start)),
                host_memory=session.health.instance.host_memory(),
            )
        )
        if time.monotonic() - saved > _SAVE_SECONDS:
            saved = time.monotonic()
            yield Soak(rounds=tuple(rounds))
    yield Soak(rounds=tuple(rounds))


def _requests(session: Session, job: Job, number: int) -> list[CompletionRequest]:
    """Greedy and sampled, streaming and non-streaming, long and short; and one that is cancelled."""
    count = job.sizes.of(REQUESTS_PER_ROUND)
    indices = range(number * count, (number + 1) * count)
    prompts = job.sampler.numbered(PROMPT_SALT, job.sampler.first_workload, indices, mixed=True)
    length = job.sizes.of(TIMED_TOKENS)
    requests = [
        replace(
            request,
            max_tokens=length // (1 + index % 2),
            stream=index % 4 > 1,
            sampling=Sampling(temperature=0.7, seed=number * count + index) if index % 6 == 2 else None,
        )
        for index, request in enumerate(encoding.requests(session, prompts, length))
    ]
    requests[1] = replace(requests[1], max_tokens=length, stream=True, hang_up_after=2)
    return requests
