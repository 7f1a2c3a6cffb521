"""Counts drafts on each workload, until the answer is clear."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from specconform._evidence.run import Fault
from specconform._evidence.traffic import Traffic
from specconform._matrix.profiles import BATCH_CONCURRENCY
from specconform._probing import workloads
from specconform._probing.job import Job
from specconform._probing.session import Session
from specconform.checks.acceptance import serial, thinking_modes
from specconform.checks.acceptance.evidence import Acceptance, AcceptanceSample
from specconform.checks.acceptance.judge import judge_sample
from specconform.checks.acceptance.settings import REQUESTS
from specconform.checks.acceptance.units import counts_by_request, merged, units_of
from specconform.checks.speedup.settings import SERIAL_REQUESTS

# An interval needs several requests, or several waves where the engine counts only in total.
FEWEST_WAVES = 3
# Each test of the interval is another chance of a false alarm, so the sample grows by this factor between tests.
LOOK_GROWTH = 1.5
_FEWEST_ALONE = 4
_ALIKE = 0.8  # of the lone requests' share of drafted tokens


def record(session: Session, job: Job) -> Iterator[Acceptance]:
    samples, refused = list[AcceptanceSample](), dict[str, Fault]()
    for name, concurrency in job.loads("acceptance"):
        waves = _Waves(session, job, name, concurrency)
        with serial.noting_refusal(session, job, (name, concurrency), refused):
            sample = sample_until_clear(job, name, concurrency, waves.at_one if concurrency == 1 else waves.together)
            sample = sample.model_copy(update={"left_out": tuple(workloads.unsent(job.sampler, name))})
            samples.append(thinking_modes.added_to(sample, session, job))
        yield Acceptance(samples=tuple(samples), refused=refused)


def sample_until_clear(
    job: Job, name: str, concurrency: int, send: Callable[[range], Iterator[Traffic]]
) -> AcceptanceSample:
    """Each number that `send` gets stands for `concurrency` requests, or conversations."""
    workload = job.sampler.workload(name)
    fewest, most = job.sizes.of(REQUESTS)
    # Copies of a prompt would narrow the interval and add no knowledge.
    most = min(workload.requests or most, job.sampler.distinct(name) * workload.turns)
    each = concurrency * workload.turns
    wanted, most = (max(FEWEST_WAVES, math.ceil(count / each)) for count in (min(fewest, most), most))
    waves: list[Traffic] = []
    while True:
        late = False
        for wave in send(range(sum(len(wave.replies) for wave in waves) // each, wanted)):
            waves.append(wave)
            spent = sum(one.seconds - one.suspended for one in waves)
            if late := bool(workload.seconds and spent > workload.seconds and len(waves) >= FEWEST_WAVES):
                break
        sample = AcceptanceSample(workload=name, concurrency=concurrency, waves=tuple(waves))
        judgement = judge_sample(sample, job.case, random=workload.random)
        if judgement.verdict != "inconclusive" or judgement.metrics["proposed"] is None or late or wanted == most:
            return sample
        wanted = min(most, round(wanted * LOOK_GROWTH))


def wave_width(job: Job, name: str, number: int, *, by_request: bool) -> int:
    """How many prompts of concurrency 1 go together from this one on. Totals give one value for a whole wave."""
    alone, width = _FEWEST_ALONE, job.sizes.of(BATCH_CONCURRENCY)
    if not by_request:
        alone, width = max(alone, job.sizes.of(SERIAL_REQUESTS)[0] // job.sampler.workload(name).turns), width // 2
    # Waves end at the same prompts in every run, so that two runs can be paired.
    return 1 if number < alone else width - number % width


@dataclass
class _Waves:
    session: Session
    job: Job
    name: str
    concurrency: int
    _alone: list[Traffic] = field(default_factory=list)
    _batches_differ: bool = False

    def together(self, numbers: range) -> Iterator[Traffic]:
        for number in numbers:
            yield self._batch(range(number * self.concurrency, (number + 1) * self.concurrency))

    def at_one(self, numbers: range) -> Iterator[Traffic]:
        """What speedup has timed is read again. Beyond that and the first few, a batch takes less time."""
        while numbers:
            if (part := numbers[: self._width(numbers.start)]) == numbers[:1]:
                self._alone += serial.one_by_one(self.session, self.job, self.name, part)
                yield self._alone[-1]
            elif _drafted_share([wave := self._batch(part)]) >= _ALIKE * _drafted_share(self._alone):
                yield wave
            else:  # this server may draft less in company, which must not count against concurrency 1
                self._batches_differ = True
                continue
            numbers = numbers[len(part) :]

    def _width(self, number: int) -> int:
        (prompt,) = serial.prompts_of(self.job, self.name, 1, range(number, number + 1))
        if self._batches_differ or self.session.client._shape == "adaptive" or prompt.id in self.session.shared:
            return 1
        return wave_width(self.job, self.name, number, by_request=all(map(counts_by_request, self._alone)))

    def _batch(self, indices: range) -> Traffic:
        prompts = serial.prompts_of(self.job, self.name, self.concurrency, indices)
        return serial.sender_of(self.session, self.job, self.name).send(prompts, len(prompts))


def _drafted_share(waves: list[Traffic]) -> float:
    whole = merged(units_of(waves))
    return whole.drafts.accepted / max(whole.tokens, 1)
