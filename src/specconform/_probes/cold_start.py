"""Times the first requests after a boot, then later ones of the same shape."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from specconform._checks.cold_start import is_clear
from specconform._evidence.probes import ColdStart
from specconform._evidence.traffic import Traffic
from specconform._matrix.matrix import REPETITIVE
from specconform._probes import encoding
from specconform._probes.probe import Job, Probe
from specconform._probes.session import Session

COLD_REQUESTS = 5


def record(session: Session, job: Job) -> Iterator[ColdStart]:
    return time_until_clear(job, partial(_send, session, job))


def time_until_clear(job: Job, send: Callable[[range], Traffic]) -> Iterator[ColdStart]:
    fewest, most = job.sizes.warm_requests
    for evidence in _phases(job, send):
        yield evidence
        warm = fewest * len(evidence.warm)
        if warm and (warm + fewest > most or is_clear(evidence, job.case.checks.cold_start)):
            return


def repeat(session: Session, earlier: Sequence[tuple[Job, ColdStart]]) -> Iterator[ColdStart]:
    job, waves = earlier[0][0], max(len(evidence.warm) for _, evidence in earlier)
    for evidence in _phases(job, partial(_send, session, job)):
        yield evidence
        if len(evidence.warm) >= waves:
            return


def _phases(job: Job, send: Callable[[range], Traffic]) -> Iterator[ColdStart]:
    """The evidence after the cold requests, and again after each wave of warm ones."""
    cold, wave = send(range(COLD_REQUESTS)), job.sizes.warm_requests[0]
    warm: list[Traffic] = []
    while True:
        yield ColdStart(workload=_workload(job), cold=cold, warm=tuple(warm))
        start = COLD_REQUESTS + wave * len(warm)
        warm.append(send(range(start, start + wave)))


def _send(session: Session, job: Job, indices: range) -> Traffic:
    name = _workload(job)
    length = job.case.checks.cold_start.output_tokens or job.supply.workload(name).output_tokens
    prompts = job.supply.numbered("cold_start", name, indices)
    requests = encoding.of_workload(session, job.supply, name, prompts, length or job.sizes.timed_tokens, timed=True)
    return session.send(requests, timed_as="warm" if indices.start else "cold").traffic


def _workload(job: Job) -> str:
    """By default word cycles: their acceptance varies little, so a slow request is not merely a hard prompt."""
    return job.case.checks.cold_start.workload or REPETITIVE


PROBE = Probe(
    "cold_start", ColdStart, record, ColdStart, repeat, needs_own_server=True, workloads=lambda job: [_workload(job)]
)
