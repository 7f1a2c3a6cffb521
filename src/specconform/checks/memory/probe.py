"""Climbs a ladder of concurrency, watching memory, and then puts the server under pressure."""

import time
from collections.abc import Iterator, Mapping, Sequence

from specconform._evidence.run import load_name
from specconform._matrix.profiles import TIMED_TOKENS
from specconform._probing import workloads
from specconform._probing.faults import Interrupted
from specconform._probing.job import Job
from specconform._probing.session import Sent, Session
from specconform.checks.memory import pressure_probe
from specconform.checks.memory.evidence import Ladder, LoadKind, Rung
from specconform.checks.memory.settings import PROMPT_SALT, ROUNDS_PER_RUNG, MemorySettings, ladder_of

_TIMELINE_POINTS = 200
# A rung's prompts depend on its concurrency alone, so the baseline gets the same ones.
_PROMPTS_PER_RUNG = 1009


def record(session: Session, job: Job) -> Iterator[Ladder]:
    limit = session.layout.max_sequences
    rungs = ladder_of(job.case, job.sizes, limit)
    capped = {"capped_at": limit if rungs != ladder_of(job.case, job.sizes) else None, "top": max(rungs)}
    before = None
    for ladder in _climb(session, dict.fromkeys(rungs, job)):
        yield (ladder := ladder.model_copy(update=capped))
        if len(ladder.rungs) == 1 and not (ladder.rungs[0].tainted or ladder.rungs[0].traffic.failed):
            before = pressure_probe.before_loads(session, job, workload_of(job))
    yield from _press(session, job, ladder, None, before)


def repeat(session: Session, earlier: Sequence[tuple[Job, Ladder]]) -> Iterator[Ladder]:
    """Pressure costs minutes, so the baseline gets only the loads under which a speculative server failed."""
    for ladder in _climb(session, {rung.traffic.concurrency: job for job, own in earlier for rung in own.rungs}):
        yield ladder
    if failed := [(job, kind) for job, own in earlier for kind in own.failed_loads]:
        yield from _press(session, failed[0][0], ladder, {kind for _, kind in failed}, None)


def _press(
    session: Session, job: Job, ladder: Ladder, kinds: set[LoadKind] | None, before: Sent | None
) -> Iterator[Ladder]:
    if not ladder.rungs[-1].traffic.failed:
        for pressure in pressure_probe.apply(session, job, workload_of(job), kinds, before):
            yield ladder.model_copy(update={"pressure": pressure, "timeline": _timeline(session)})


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
        readings = pressure_probe.readings_since(session, start, sent)
        fatal = sent.fault if sent.fault and (sent.fault.kind != "request" or not sent.traffic.failed) else None
        planned = count if fatal or not limits.seconds else len(sent.traffic.replies)
        peak, free = max(reading.used for reading in readings), min(reading.free for reading in readings)
        rung = Rung(traffic=sent.traffic, planned=planned, peak=peak, least_free=free, tainted=fatal is not None)
        rungs += (rung.model_copy(update={"ended_early": pressure_probe.ended_early(requests, sent, job.case.k)}),)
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
