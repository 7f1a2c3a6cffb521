"""Times the first requests after a boot, then later ones of the same shape."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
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
from specconform.checks.cold_start.judge import is_clear, is_plainly_steady, needs_second_boot, needs_warm_baseline
from specconform.checks.cold_start.settings import (
    COLD_REQUESTS,
    FIRST_LOOK,
    PROMPT_SALT,
    WARM_REQUESTS,
    ColdStartSettings,
)

_FIRST_TOKENS = 8


def record(session: Session, job: Job) -> Iterator[ColdStart]:
    return time_until_clear(job, partial(_send, session, job))


def time_until_clear(job: Job, send: Callable[[range], Traffic]) -> Iterator[ColdStart]:
    limits, (fewest, most) = job.case.settings(ColdStartSettings), job.sizes.of(WARM_REQUESTS)
    evidence = ColdStart(workload=workload_of(job), cold=send(range(COLD_REQUESTS)), warm=())
    yield evidence
    for wanted in sorted({min(FIRST_LOOK, fewest), *range(fewest, most + 1, fewest)}):
        evidence = _with_warm(evidence, wanted, send)
        yield evidence.model_copy(update={"slow": needs_warm_baseline(evidence, limits)})
        if is_clear(evidence, limits) if wanted >= fewest else is_plainly_steady(evidence, limits):
            return


def repeat(session: Session, earlier: Sequence[tuple[Job, ColdStart]]) -> Iterator[ColdStart]:
    """Unless a start was slow, the baseline has nothing to excuse, and only its first tokens are timed."""
    job, slow = earlier[0][0], [ours for _, ours in earlier if ours.slow]
    cold = _send(session, job, range(COLD_REQUESTS), None if slow else _FIRST_TOKENS)
    yield (evidence := ColdStart(workload=workload_of(job), cold=cold, warm=()))
    if slow:
        yield _with_warm(evidence, max(map(_warm_count, slow)), partial(_send, session, job))


def is_timed_already(baseline: ColdStart, ours: ColdStart) -> bool:
    return baseline.workload == ours.workload and (not ours.slow or _warm_count(baseline) >= _warm_count(ours))


def _warm_count(evidence: ColdStart) -> int:
    return sum(len(wave.replies) for wave in evidence.warm)


def _with_warm(evidence: ColdStart, wanted: int, send: Callable[[range], Traffic]) -> ColdStart:
    more = send(range(COLD_REQUESTS + _warm_count(evidence), COLD_REQUESTS + wanted))
    return evidence.model_copy(update={"warm": (*evidence.warm, more)})


def _send(session: Session, job: Job, indices: range, most_tokens: int | None = None) -> Traffic:
    name = workload_of(job)
    length = job.case.settings(ColdStartSettings).output_tokens or job.sampler.workload(name).output_tokens
    prompts, length = job.sampler.numbered(PROMPT_SALT, name, indices), length or job.sizes.of(TIMED_TOKENS)
    requests = encoding.of_workload(session, job.sampler, name, prompts, length, timed=True)
    requests = [replace(request, max_tokens=min(length, most_tokens or length)) for request in requests]
    return session.send(requests, timed_as="warm" if indices.start else "cold").traffic


def workload_of(job: Job) -> str:
    """By default word cycles: their acceptance varies little, so a slow request is not merely a hard prompt."""
    return job.case.settings(ColdStartSettings).workload or REPETITIVE


def second_boot(job: Job, arms: Arms[ColdStart, ColdStart], red: Tests, worse: Tests) -> Step | None:
    if (red or worse) and needs_second_boot(arms, job.case.settings(ColdStartSettings)):
        return Step("cold_start" + SECOND_BOOT, partial(record, job=job), cold=True)
    return None
