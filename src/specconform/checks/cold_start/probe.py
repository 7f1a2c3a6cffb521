"""Times the first requests after a boot, then later ones of the same shape."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from specconform._evidence.folder import SECOND_BOOT
from specconform._evidence.run import Arms
from specconform._evidence.traffic import Traffic
from specconform._matrix.matrix import REPETITIVE
from specconform._matrix.profiles import TIMED_TOKENS
from specconform._probing import encoding
from specconform._probing.job import Job, Step
from specconform._probing.session import Session
from specconform.checks._shared.spec import Tests
from specconform.checks.cold_start.evidence import ColdStart
from specconform.checks.cold_start.judge import is_clear, needs_second_boot
from specconform.checks.cold_start.settings import COLD_REQUESTS, PROMPT_SALT, WARM_REQUESTS, ColdStartSettings


def record(session: Session, job: Job) -> Iterator[ColdStart]:
    return time_until_clear(job, partial(_send, session, job))


def time_until_clear(job: Job, send: Callable[[range], Traffic]) -> Iterator[ColdStart]:
    fewest, most = job.sizes.of(WARM_REQUESTS)
    for evidence in _phases(job, send):
        yield evidence
        warm = fewest * len(evidence.warm)
        if warm and (warm + fewest > most or is_clear(evidence, job.case.settings(ColdStartSettings))):
            return


def repeat(session: Session, earlier: Sequence[tuple[Job, ColdStart]]) -> Iterator[ColdStart]:
    job, waves = earlier[0][0], max(len(evidence.warm) for _, evidence in earlier)
    for evidence in _phases(job, partial(_send, session, job)):
        yield evidence
        if len(evidence.warm) >= waves:
            return


def _phases(job: Job, send: Callable[[range], Traffic]) -> Iterator[ColdStart]:
    """The evidence after the cold requests, and again after each wave of warm ones."""
    cold, wave = send(range(COLD_REQUESTS)), job.sizes.of(WARM_REQUESTS)[0]
    warm: list[Traffic] = []
    while True:
        yield ColdStart(workload=workload_of(job), cold=cold, warm=tuple(warm))
        start = COLD_REQUESTS + wave * len(warm)
        warm.append(send(range(start, start + wave)))


def _send(session: Session, job: Job, indices: range) -> Traffic:
    name = workload_of(job)
    length = job.case.settings(ColdStartSettings).output_tokens or job.sampler.workload(name).output_tokens
    prompts, length = job.sampler.numbered(PROMPT_SALT, name, indices), length or job.sizes.of(TIMED_TOKENS)
    requests = encoding.of_workload(session, job.sampler, name, prompts, length, timed=True)
    return session.send(requests, timed_as="warm" if indices.start else "cold").traffic


def workload_of(job: Job) -> str:
    """By default word cycles: their acceptance varies little, so a slow request is not merely a hard prompt."""
    return job.case.settings(ColdStartSettings).workload or REPETITIVE


def second_boot(job: Job, arms: Arms[ColdStart, ColdStart], red: Tests, worse: Tests) -> Step | None:
    if (red or worse) and needs_second_boot(arms, job.case.settings(ColdStartSettings)):
        return Step("cold_start" + SECOND_BOOT, partial(record, job=job), cold=True)
    return None
