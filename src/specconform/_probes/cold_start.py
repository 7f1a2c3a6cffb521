"""Times the first requests after a boot, then later ones of the same shape."""

from collections.abc import Iterator, Sequence

from specconform._checks.cold_start import is_clear
from specconform._evidence.probes import ColdStart
from specconform._evidence.traffic import Traffic
from specconform._matrix.matrix import REPETITIVE
from specconform._probes import encoding
from specconform._probes.probe import Job, Probe
from specconform._probes.session import Session

COLD_REQUESTS = 5


def record(session: Session, job: Job) -> Iterator[ColdStart]:
    fewest, most = job.sizes.warm_requests
    for evidence in _phases(session, job):
        yield evidence
        warm = fewest * len(evidence.warm)
        if warm and (warm + fewest > most or is_clear(evidence, job.case.checks.cold_start)):
            return


def repeat(session: Session, earlier: Sequence[tuple[Job, ColdStart]]) -> Iterator[ColdStart]:
    waves = max(len(evidence.warm) for _, evidence in earlier)
    for evidence in _phases(session, earlier[0][0]):
        yield evidence
        if len(evidence.warm) >= waves:
            return


def _phases(session: Session, job: Job) -> Iterator[ColdStart]:
    """The evidence after the cold requests, and again after each wave of warm ones."""
    limits = job.case.checks.cold_start
    # By default word cycles: their acceptance varies little, so a slow request is not merely a hard prompt.
    name = limits.workload or REPETITIVE
    workload = job.supply.workload(name)
    length = limits.output_tokens or workload.output_tokens or job.sizes.timed_tokens

    def send(start: int, count: int) -> Traffic:
        prompts = job.supply.numbered("cold_start", name, range(start, start + count))
        return session.send(encoding.of_workload(session, job.supply, name, prompts, length, timed=True)).traffic

    cold, wave = send(0, COLD_REQUESTS), job.sizes.warm_requests[0]
    warm: list[Traffic] = []
    while True:
        yield ColdStart(workload=name, cold=cold, warm=tuple(warm))
        warm.append(send(COLD_REQUESTS + wave * len(warm), wave))


PROBE = Probe(
    "cold_start",
    ColdStart,
    record,
    ColdStart,
    repeat,
    needs_own_server=True,
    workloads=lambda job: [job.case.checks.cold_start.workload or REPETITIVE],
)
