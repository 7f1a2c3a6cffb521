"""Counts drafts on each workload, until the answer is clear."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from specconform._evidence.traffic import Traffic
from specconform._matrix.profiles import OUTPUT_TOKENS
from specconform._probing import encoding
from specconform._probing.job import Job
from specconform._probing.session import Session
from specconform.checks.acceptance import serial
from specconform.checks.acceptance.evidence import Acceptance, AcceptanceSample
from specconform.checks.acceptance.judge import judge_sample
from specconform.checks.acceptance.settings import PROMPT_SALT, REQUESTS

# An interval needs several requests, or several waves where the engine counts only in total.
_FEWEST_WAVES = 3
# Each test of the interval is another chance of a false alarm, so the sample grows by this factor between tests.
LOOK_GROWTH = 1.5


def record(session: Session, job: Job) -> Iterator[Acceptance]:
    if job.loads("speedup"):
        serial.warm_up(session, job, 1)
    samples: list[AcceptanceSample] = []
    for name, concurrency in job.loads("acceptance"):
        samples.append(sample_until_clear(job, name, concurrency, partial(_waves, session, job, name, concurrency)))
        yield Acceptance(samples=tuple(samples))


def sample_until_clear(
    job: Job, name: str, concurrency: int, send: Callable[[range], Iterator[Traffic]]
) -> AcceptanceSample:
    workload = job.sampler.workload(name)
    fewest, most = job.sizes.of(REQUESTS)
    # Copies of a prompt would narrow the interval and add no knowledge.
    most = min(workload.requests or most, job.sampler.distinct(name))
    wanted, most = (max(_FEWEST_WAVES, -(-count // concurrency)) for count in (min(fewest, most), most))
    waves: list[Traffic] = []
    while True:
        late = False
        for wave in send(range(len(waves), wanted)):
            waves.append(wave)
            spent = sum(each.seconds - each.suspended for each in waves)
            if late := bool(workload.seconds and spent > workload.seconds and len(waves) >= _FEWEST_WAVES):
                break
        sample = AcceptanceSample(workload=name, concurrency=concurrency, waves=tuple(waves))
        judgement = judge_sample(sample, job.case, random=workload.random)
        if judgement.verdict != "inconclusive" or judgement.metrics["proposed"] is None or late or wanted == most:
            return sample
        wanted = min(most, round(wanted * LOOK_GROWTH))


def _waves(session: Session, job: Job, name: str, concurrency: int, numbers: range) -> Iterator[Traffic]:
    if concurrency == 1:
        yield from serial.one_by_one(session, job, name, numbers)
        return
    indices = range(numbers.start * concurrency, numbers.stop * concurrency)
    prompts = job.sampler.for_load(PROMPT_SALT, name, concurrency, indices)
    length = job.sampler.workload(name).output_tokens or job.sizes.of(OUTPUT_TOKENS)
    requests = encoding.of_workload(session, job.sampler, name, prompts, length)
    for start in range(0, len(requests), concurrency):
        # Streamed, so that a long wave shows its progress.
        wave = [replace(request, stream=True) for request in requests[start : start + concurrency]]
        yield session.send(wave, concurrency).with_tokens
