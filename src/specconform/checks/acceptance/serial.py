"""Requests at concurrency 1. They are sent once: speedup reads their timings, and acceptance their draft counts."""

import contextlib
from collections.abc import Iterator

from specconform._evidence.run import Fault, load_name
from specconform._evidence.traffic import Traffic
from specconform._matrix.matrix import REPETITIVE
from specconform._matrix.profiles import OUTPUT_TOKENS
from specconform._probing import encoding, workloads
from specconform._probing.faults import Interrupted
from specconform._probing.job import Job
from specconform._probing.session import Session
from specconform._probing.workload_sender import WorkloadSender
from specconform._prompts import Prompt
from specconform.checks.acceptance.settings import PROMPT_SALT
from specconform.checks.cold_start.settings import COLD_REQUESTS
from specconform.checks.speedup import settings as speedup_settings

_WARM_UP_TOKENS = 16
_WARM_UP_PROMPTS = 10**8 - 10**5  # where no sample reaches


def warm_up(session: Session, job: Job, concurrency: int) -> None:
    """So that no timing includes a cold start, or kernels being compiled for a wider batch."""
    if count := (concurrency if concurrency > 1 else max(0, COLD_REQUESTS - session.served)):
        first = _WARM_UP_PROMPTS + session.served
        prompts = job.sampler.numbered(speedup_settings.PROMPT_SALT, REPETITIVE, range(first, first + count))
        session.send(encoding.requests(session, prompts, _WARM_UP_TOKENS, timed=True), concurrency)


def sender_of(session: Session, job: Job, name: str) -> WorkloadSender:
    return WorkloadSender(session, job.sampler, name, job.sizes.of(OUTPUT_TOKENS))


def prompts_of(job: Job, name: str, concurrency: int, indices: range) -> list[Prompt]:
    return job.sampler.for_load(PROMPT_SALT, name, concurrency, indices, as_is=concurrency == 1)


def one_by_one(session: Session, job: Job, name: str, indices: range, *, timed: bool = False) -> Iterator[Traffic]:
    """Replies end where the model ends them: text after that tends to loop, which would flatter the drafter."""
    sender = sender_of(session, job, name)
    for index, prompt in zip(indices, prompts_of(job, name, 1, indices), strict=True):
        if timed or prompt.id not in session.shared:
            session.progress.detail = f"{name}, request {index + 1}"
            session.shared[prompt.id] = sender.send([prompt], 1, timed_as=load_name(name, 1) if timed else None)
        yield session.shared[prompt.id]


@contextlib.contextmanager
def noting_refusal(session: Session, job: Job, load: tuple[str, int], refused: dict[str, Fault]) -> Iterator[None]:
    """A server that cannot serve the user's own settings or images may still serve the other workloads."""
    try:
        yield
    except Interrupted as interrupted:
        fault, name = interrupted.fault, load[0]
        lives_on = (
            session.health.usable and fault.kind in ("error", "request") and fault.request and not fault.traceback
        )
        if not lives_on or name == REPETITIVE or workloads.is_plain(job.sampler, name):
            raise
        refused[load_name(*load)] = fault
