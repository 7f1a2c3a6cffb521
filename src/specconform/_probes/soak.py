"""Sends round after round of mixed traffic, each of the same shape and with new prompts."""

import itertools
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median_low

import psutil

from specconform._base import clock
from specconform._checks.soak import needs_baseline
from specconform._engines.wire import Generation
from specconform._evidence.soak import Round, Soak
from specconform._evidence.trials import Sampling
from specconform._probes import encoding
from specconform._probes.probe import Job, Probe
from specconform._probes.session import Session

_SAVE_SECONDS = 10
_STRETCH_SECONDS = 300  # other work is judged stretch by stretch, or a long soak would dilute it
_FEWEST_REQUESTS = 6


def record(session: Session, job: Job) -> Iterator[Soak]:
    deadline = clock.now() + job.case.checks.soak.seconds
    return _soak(session, job, itertools.takewhile(lambda _: clock.now() < deadline, itertools.count()))


def repeat(session: Session, earlier: Sequence[tuple[Job, Soak]]) -> Iterator[Soak]:
    return _soak(session, earlier[0][0], iter(range(max(len(soak.rounds) for _, soak in earlier))))


def _soak(session: Session, job: Job, numbers: Iterator[int]) -> Iterator[Soak]:
    rounds: list[Round] = []
    began, saved = clock.now(), time.monotonic()
    for number in numbers:
        requests, start = _requests(session, job, number), time.perf_counter()
        stretch = f"from second {(clock.now() - began) // _STRETCH_SECONDS * _STRETCH_SECONDS:.0f}"
        traffic = session.send(requests, job.sizes.identity_concurrency, timed_as=stretch).traffic
        rounds.append(
            Round(
                requests=len(requests),
                tokens=sum(reply.count for reply in traffic.replies),
                seconds=traffic.seconds,
                drafts=traffic.drafts,
                memory=median_low(reading.used for reading in session.watch.since(start)),
                host_memory=_host_memory(session.server.pids()),
            )
        )
        if time.monotonic() - saved > _SAVE_SECONDS:
            saved = time.monotonic()
            yield Soak(rounds=tuple(rounds))
    yield Soak(rounds=tuple(rounds))


def _host_memory(pids: set[int]) -> int:
    """An engine reserves the GPU's memory at boot, so most leaks show only here."""
    used = (process.info["memory_info"] for process in psutil.process_iter(["memory_info"]) if process.pid in pids)
    return sum(each.rss for each in used if each)


def _requests(session: Session, job: Job, number: int) -> list[Generation]:
    """Greedy and sampled, whole and streamed, long and short; and one that is cancelled."""
    count = _FEWEST_REQUESTS * -(-2 * job.sizes.identity_concurrency // _FEWEST_REQUESTS)
    count = job.sizes.pick(_FEWEST_REQUESTS, count, count, count)
    prompts = job.supply.numbered(
        "soak", job.supply.first_workload, range(number * count, (number + 1) * count), mixed=True
    )
    length = job.sizes.timed_tokens
    requests = [
        replace(
            request,
            max_tokens=length // (1 + index % 2),
            stream=index % 4 > 1,
            sampling=Sampling(temperature=0.7, seed=number * count + index) if index % 6 == 2 else None,
        )
        for index, request in enumerate(encoding.generations(session, prompts, length))
    ]
    requests[1] = replace(requests[1], max_tokens=length, stream=True, hang_up_after=2)
    return requests


# The baseline soaks only where there is a trend to explain: a soak is dear.
PROBE = Probe("soak", Soak, record, Soak, repeat, needs_baseline=needs_baseline)
