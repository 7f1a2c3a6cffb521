"""Sends each workload at its arrival rates, and then at others, to find the highest that the server can hold."""

import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from specconform._evidence.folder import SECOND_BOOT
from specconform._evidence.run import Arms
from specconform._matrix.profiles import BATCH_CONCURRENCY, OUTPUT_TOKENS
from specconform._probing import workloads
from specconform._probing.faults import Interrupted
from specconform._probing.job import Job, Step
from specconform._probing.session import Session
from specconform.checks._shared.spec import Tests
from specconform.checks.acceptance import serial
from specconform.checks.goodput import search
from specconform.checks.goodput.evidence import RateSample, Sweep, Sweeps, rate_name
from specconform.checks.goodput.judge import to_confirm
from specconform.checks.goodput.settings import PROMPT_SALT, slo_of
from specconform.engines.client import CompletionRequest

MOST_IN_FLIGHT = 2048  # beyond it requests wait in the client, and that counts as latency too
# Each rate numbers its prompts from a place of its own, so that none finds another's in the prefix cache.
_PLACES, _PLACE_STRIDE = 4999, 20_000


def record(session: Session, job: Job) -> Iterator[Sweeps]:
    sweeps: list[Sweep] = []
    for name, _ in job.loads("goodput"):
        sender, given = _Sender(session, job, name), job.sampler.workload(name).rate
        sender.warm_up()
        first_rates = tuple(given or [sender.likely_rate()])
        search.sweep(sender.send, first_rates, slo_of(job.case, name), job.sizes)
        sweeps.append(Sweep(workload=name, first_rates=first_rates, given=bool(given), samples=sender.samples))
        yield Sweeps(sweeps=tuple(sweeps))


def repeat(session: Session, earlier: Sequence[tuple[Job, Sweeps]]) -> Iterator[Sweeps]:
    """Each case's search is run from that case's first rates, and under its limits. No rate is sent twice."""
    sweeps: list[Sweep] = []
    for name in dict.fromkeys(sweep.workload for _, each in earlier for sweep in each.sweeps):
        models = [(job, sweep) for job, each in earlier if (sweep := each.of(name))]
        sender = _Sender(session, models[0][0], name)
        sender.warm_up()
        for job, model in models:
            search.sweep(sender.send, model.first_rates, slo_of(job.case, name), job.sizes)
        sweeps.append(models[0][1].model_copy(update={"samples": sender.samples}))
        yield Sweeps(sweeps=tuple(sweeps))


def second_boot(job: Job, arms: Arms[Sweeps, Sweeps], red: Tests, worse: Tests) -> Step | None:
    slow = {*to_confirm(arms, job.case, [test.load[0] for test in red]), *(test.load[0] for test in worse)}
    timed = arms.speculative.evidence.sweeps if arms.speculative.evidence else ()
    sweeps = tuple(sweep for sweep in timed if sweep.workload in slow)
    return Step("goodput" + SECOND_BOOT, partial(repeat, earlier=[(job, Sweeps(sweeps=sweeps))])) if sweeps else None


@dataclass
class _Sender:
    session: Session
    job: Job
    name: str
    _sent: dict[float, RateSample] = field(default_factory=dict)

    @property
    def samples(self) -> tuple[RateSample, ...]:
        return tuple(sample for _, sample in sorted(self._sent.items()))

    def warm_up(self) -> None:
        serial.warm_up(self.session, self.job, self.job.sizes.of(BATCH_CONCURRENCY))

    def likely_rate(self) -> float:
        """What the server manages at a fixed concurrency, as a power of two, so that cases share the baseline's."""
        concurrency = self.job.sizes.of(BATCH_CONCURRENCY)
        traffic = self.session.send(self._requests(0, 2 * concurrency), concurrency, counted=False).traffic
        return 2.0 ** math.floor(math.log2(len(traffic.replies) / traffic.seconds))

    def send(self, rate: float) -> RateSample:
        if rate not in self._sent:
            sampler = self.job.sampler
            requests = self._requests(rate, search.request_count(sampler.workload(self.name), self.job.sizes, rate))
            due = search.arrivals(sampler.seed, self.name, rate, len(requests))
            sent = self.session.attempt(requests, MOST_IN_FLIGHT, arrivals=due, timed_as=rate_name(self.name, rate))
            if sent.fault and sent.fault.kind != "request":
                raise Interrupted(sent.fault)
            self._sent[rate] = RateSample(rate=rate, traffic=sent.traffic, fault=sent.fault)
        return self._sent[rate]

    def _requests(self, rate: float, count: int) -> list[CompletionRequest]:
        sampler, first = self.job.sampler, zlib.crc32(f"{rate:g}".encode()) % _PLACES * _PLACE_STRIDE
        prompts = sampler.numbered(PROMPT_SALT, self.name, range(first, first + count), media=True)
        workload = sampler.workload(self.name)
        length = workload.output_tokens or self.job.sizes.of(OUTPUT_TOKENS)
        return workloads.requests(self.session, sampler, self.name, prompts, length, run_on=workload.shaped)
