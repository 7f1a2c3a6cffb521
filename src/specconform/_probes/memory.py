"""Climbs a ladder of concurrency, watching memory."""

import time
from collections.abc import Iterator, Mapping, Sequence

from specconform._base.errors import SetupError
from specconform._evidence.probes import Ladder, Rung
from specconform._evidence.run import load_name
from specconform._matrix.matrix import REPETITIVE
from specconform._probes import encoding
from specconform._probes.probe import Job, Probe
from specconform._probes.session import Interrupted, Session

_TIMELINE_POINTS = 200
# A rung's prompts depend on its concurrency alone, so the baseline gets the same ones.
_PROMPTS_PER_RUNG = 1009


def record(session: Session, job: Job) -> Iterator[Ladder]:
    return _climb(session, dict.fromkeys(job.case.checks.memory.concurrency or job.sizes.ladder, job))


def repeat(session: Session, earlier: Sequence[tuple[Job, Ladder]]) -> Iterator[Ladder]:
    return _climb(session, {rung.traffic.concurrency: job for job, ladder in earlier for rung in ladder.rungs})


def _climb(session: Session, jobs: Mapping[int, Job]) -> Iterator[Ladder]:
    idle = session.watch.since(time.perf_counter())[-1].used
    rungs: list[Rung] = []
    for concurrency, job in sorted(jobs.items()):
        limits = job.case.checks.memory
        name = limits.workload or job.supply.first_workload
        workload = job.supply.workload(name)
        count = max(limits.requests or job.sizes.ladder_rounds * concurrency, concurrency)
        first = concurrency * _PROMPTS_PER_RUNG
        prompts = job.supply.numbered("memory", name, range(first, first + count), mixed=True)
        length = limits.output_tokens or workload.output_tokens or job.sizes.timed_tokens
        requests = encoding.of_workload(session, job.supply, name, prompts, length, timed=True)
        start = time.perf_counter()
        sent = session.attempt(requests, concurrency, seconds=limits.seconds, timed_as=load_name(name, concurrency))
        if sent.fault and sent.fault.kind == "error":
            raise Interrupted(sent.fault)
        try:
            readings = session.watch.since(start)
        except SetupError:
            if not sent.fault:
                raise
            # A server that takes its GPU down with it has still failed at this concurrency.
            readings = session.watch.taken_since(start) or session.watch.readings[-1:]
        fatal = sent.fault if sent.fault and (sent.fault.kind != "request" or not sent.traffic.failed) else None
        rungs.append(
            Rung(
                traffic=sent.traffic,
                planned=count if fatal or not limits.seconds else len(sent.traffic.replies),
                peak=max(reading.used for reading in readings),
                least_free=min(reading.free for reading in readings),
                tainted=fatal is not None,
            )
        )
        yield Ladder(
            workload=name, source=session.watch.source, idle=idle, rungs=tuple(rungs), timeline=_timeline(session)
        )
        if fatal:
            raise Interrupted(fatal)
        if sent.fault:
            return  # a higher rung could only fail too


def _timeline(session: Session) -> tuple[tuple[float, int], ...]:
    """Thinned to the highest reading of each stretch, so that no peak is lost."""
    readings = session.watch.taken_since(0)
    step = -(-len(readings) // _TIMELINE_POINTS)
    peaks = (max(readings[at : at + step], key=lambda reading: reading.used) for at in range(0, len(readings), step))
    return tuple((round(peak.time - session.launched, 2), peak.used) for peak in peaks)


PROBE = Probe(
    "memory",
    Ladder,
    record,
    Ladder,
    repeat,
    needs_own_server=True,
    overloads=True,
    piecemeal=True,
    workloads=lambda job: [job.case.checks.memory.workload or job.supply.first_workload, REPETITIVE],
)
