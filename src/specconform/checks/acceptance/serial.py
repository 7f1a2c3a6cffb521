"""Requests at concurrency 1. They are sent once: acceptance reads their draft counts, and speedup their timings."""

from collections.abc import Iterator
from dataclasses import replace

from specconform._evidence.run import load_name
from specconform._evidence.traffic import Traffic
from specconform._matrix.matrix import REPETITIVE
from specconform._matrix.profiles import OUTPUT_TOKENS
from specconform._probing import encoding
from specconform._probing.job import Job
from specconform._probing.session import Session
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


def one_by_one(session: Session, job: Job, name: str, indices: range) -> Iterator[Traffic]:
    """Replies end where the model ends them: text after that tends to loop, which would flatter the drafter."""
    prompts = job.sampler.for_load(PROMPT_SALT, name, 1, indices, as_is=True)
    length = job.sampler.workload(name).output_tokens or job.sizes.of(OUTPUT_TOKENS)
    unsent = [prompt for prompt in prompts if prompt.id not in session.shared]
    requests = iter(encoding.of_workload(session, job.sampler, name, unsent, length))
    counted, load = True, load_name(name, 1)
    for index, prompt in zip(indices, prompts, strict=True):
        if prompt.id not in session.shared:
            session.progress.detail = f"{name}, request {index + 1}"
            sent = session.send([replace(next(requests), stream=True)], counted=counted, timed_as=load)
            counted = sent.traffic.drafts is not None  # vLLM has no draft counters to read unless it speculates
            session.shared[prompt.id] = sent.with_tokens, sent.interference
        else:  # its timings were taken during another probe, beside whatever ran then
            session.note_interference(load, session.shared[prompt.id][1])
        yield session.shared[prompt.id][0]
