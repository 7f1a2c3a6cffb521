"""Climbs a ladder of concurrency, watching memory."""

import time
from collections.abc import Iterator, Mapping, Sequence

from specconform._base.errors import SetupError
from specconform._evidence.run import load_name
from specconform._matrix.profiles import TIMED_TOKENS
from specconform._probing import workloads
from specconform._probing.faults import Interrupted
from specconform._probing.job import Job
from specconform._probing.session import Session
from specconform.checks.memory.evidence import Ladder, Rung
from specconform.checks.memory.settings import PROMPT_SALT, ROUNDS_PER_RUNG, MemorySettings, ladder_of

_TIMELINE_POINTS = 200
# A rung's prompts depend on its concurrency alone, so the baseline gets the same ones.
_PROMPTS_PER_RUNG = 1009


def record(session: Session, job: Job) -> Iterator[Ladder]:
    return _climb(session, dict.fromkeys(ladder_of(job.case, job.sizes), job))


def repeat(session: Session, earlier: Sequence[tuple[Job, Ladder]]) -> Iterator[Ladder]:
    return _climb(session, {rung.traffic.concurrency: job for job, ladder in earlier for rung in ladder.rungs})


def workload_of(job: Job) -> str:
    return job.case.settings(MemorySettings).workload or job.sampler.first_workload


def _climb(session: Session, jobs: Mapping[int, Job]) -> Iterator[Ladder]:
    idle = session.watch.since(time.perf_counter())[-1].used
    rungs: tuple[Rung, ...] = ()
    for concurrency, job in sorted(jobs.items()):
        limits = job.case.settings(MemorySettings)
        name = workload_of(job)
        workload = job.sampler.workload(name)
        count = max(limits.requests or job.sizes.of(ROUNDS_PER_RUNG) * concurrency, concurrency)
        first = concurrency * _PROMPTS_PER_RUNG
        prompts = job.sampler.numbered(PROMPT_SALT, name, range(first, first + count), mixed=True, media=True)
        length = limits.output_tokens or workload.output_tokens or job.sizes.of(TIMED_TOKENS)
        fixed = {"max_tokens": length, "ignore_eos": True} if limits.output_tokens else {}
        prepared = workloads.prepare(session, job.sampler, name, prompts, length, run_on=True, overrides=fixed)
        requests = [workloads.countable(session, each.request) for each in prepared]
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
        planned = count if fatal or not limits.seconds else len(sent.traffic.replies)
        peak, free = max(reading.used for reading in readings), min(reading.free for reading in readings)
        rungs += (Rung(traffic=sent.traffic, planned=planned, peak=peak, least_free=free, tainted=fatal is not None),)
        yield Ladder(workload=name, source=session.watch.source, idle=idle, rungs=rungs, timeline=_timeline(session))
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
