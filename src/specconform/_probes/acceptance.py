"""Counts drafts on each workload, until the answer is clear."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from specconform._checks.acceptance import judge_sample
from specconform._evidence.probes import Acceptance, AcceptanceSample
from specconform._evidence.traffic import Traffic
from specconform._probes import encoding, serial
from specconform._probes.probe import Job, Probe
from specconform._probes.session import Session

# An interval needs several requests, or several waves where the engine counts only in total.
_FEWEST_WAVES = 3
# Each look at the interval is another chance for it to mislead, so looks grow rarer.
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
    workload = job.supply.workload(name)
    fewest, most = job.sizes.acceptance_requests
    # Copies of a prompt would narrow the interval and add no knowledge.
    most = min(workload.requests or most, job.supply.distinct(name))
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
        if judgement.verdict != "inconclusive" or judgement.figures["proposed"] is None or late or wanted == most:
            return sample
        wanted = min(most, round(wanted * LOOK_GROWTH))


def _waves(session: Session, job: Job, name: str, concurrency: int, numbers: range) -> Iterator[Traffic]:
    if concurrency == 1:
        yield from serial.one_by_one(session, job, name, numbers)
        return
    indices = range(numbers.start * concurrency, numbers.stop * concurrency)
    prompts = job.supply.for_load("acceptance", name, concurrency, indices)
    length = job.supply.workload(name).output_tokens or job.sizes.output_tokens
    requests = encoding.of_workload(session, job.supply, name, prompts, length)
    for start in range(0, len(requests), concurrency):
        # Streamed, so that a long wave shows its progress.
        wave = [replace(request, stream=True) for request in requests[start : start + concurrency]]
        yield session.send(wave, concurrency).with_tokens


PROBE = Probe("acceptance", Acceptance, record, Acceptance, None, workloads=lambda job: dict(job.loads("acceptance")))
