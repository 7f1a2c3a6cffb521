"""Sends each workload at its arrival rates, and then at others, to find the highest that the server can hold."""

import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from specconform._evidence.folder import SECOND_BOOT
from specconform._evidence.run import Arms, Fault, Recording
from specconform._evidence.traffic import Traffic
from specconform._matrix.profiles import BATCH_CONCURRENCY, OUTPUT_TOKENS
from specconform._probing import workloads
from specconform._probing.faults import Interrupted
from specconform._probing.job import Job, Step
from specconform._probing.session import Session
from specconform._probing.workload_sender import MADE_UP, WorkloadSender, continued, joined
from specconform._prompts import Prompt
from specconform.checks._shared.contention import disturbed_timings
from specconform.checks._shared.spec import Tests
from specconform.checks.goodput import search
from specconform.checks.goodput.evidence import RateSample, Sweep, Sweeps, rate_name
from specconform.checks.goodput.judge import to_confirm
from specconform.checks.goodput.settings import PROMPT_SALT, slo_of
from specconform.engines.client import Completion

MOST_IN_FLIGHT = 2048  # beyond it requests wait in the client, and that counts as latency too
# Each rate numbers its prompts from a place of its own, so that none finds another's in the prefix cache.
_PLACES, _PLACE_STRIDE = 4999, 20_000
_NO_ANSWER = Completion(tokens=(), count=0, finish="stop", text="", arrivals=())


def record(session: Session, job: Job) -> Iterator[Sweeps]:
    sweeps: list[Sweep] = []
    for name, _ in job.loads("goodput"):
        sender = _Sender(session, job, name)
        first_rates = tuple(job.sampler.workload(name).rate or [sender.likely_rate()])
        search.sweep(sender.send, first_rates, slo_of(job.case, name), job.sizes, sender.was_disturbed)
        sweeps.append(sender.sweep(first_rates))
        yield Sweeps(sweeps=tuple(sweeps))


def repeat(session: Session, earlier: Sequence[tuple[Job, Sweeps]]) -> Iterator[Sweeps]:
    """Each case's search is run from that case's first rates, and under its limits. No rate is sent twice."""
    sweeps: list[Sweep] = []
    for name, share in dict.fromkeys((sweep.workload, sweep.share) for _, each in earlier for sweep in each.sweeps):
        models = [(job, sweep) for job, each in earlier if (sweep := each.of(name, share))]
        first = models[0][0]
        sender = _Sender(session, replace(first, sizes=replace(first.sizes, share=share)), name)
        for job, model in models:
            search.sweep(sender.send, model.first_rates, slo_of(job.case, name), job.sizes, sender.was_disturbed)
        sweeps.append(sender.sweep(models[0][1].first_rates))
        yield Sweeps(sweeps=tuple(sweeps))


def second_boot(job: Job, arms: Arms[Sweeps, Sweeps], red: Tests, worse: Tests) -> Step | None:
    slow = {*to_confirm(arms, job.case, [test.load[0] for test in red]), *(test.load[0] for test in worse)}
    timed = arms.speculative.evidence.sweeps if arms.speculative.evidence else ()
    sweeps = tuple(sweep for sweep in timed if sweep.workload in slow)
    return Step("goodput" + SECOND_BOOT, partial(repeat, earlier=[(job, Sweeps(sweeps=sweeps))])) if sweeps else None


class _Sender:
    """Begins with requests at a fixed concurrency, which warm the server up, and show its speed and that it drafts."""

    def __init__(self, session: Session, job: Job, name: str) -> None:
        self._session, self._job, self._name = session, job, name
        self._workload = job.sampler.workload(name)
        self._usual = WorkloadSender(session, job.sampler, name, job.sizes.of(OUTPUT_TOKENS))
        self._sent: dict[float, RateSample] = {}
        concurrency = job.sizes.of(BATCH_CONCURRENCY)
        prompts = self._prompts(0, concurrency if self._workload.rate else 2 * concurrency)
        requests = [workloads.countable(session, each.request) for each in self._prepared(prompts, 1)]
        self._warm_up = session.send(requests, concurrency).traffic

    def likely_rate(self) -> float:
        """A power of two, so that cases can share the baseline's samples."""
        return 2.0 ** math.floor(math.log2(len(self._warm_up.replies) / self._warm_up.seconds))

    def sweep(self, first_rates: tuple[float, ...]) -> Sweep:
        return Sweep(
            workload=self._name,
            first_rates=first_rates,
            given=bool(self._workload.rate),
            samples=tuple(sample for _, sample in sorted(self._sent.items())),
            share=self._job.sizes.share,
            warm_up_drafts=self._warm_up.drafts,
            left_out=tuple(workloads.unsent(self._job.sampler, self._name)),
        )

    def was_disturbed(self) -> bool:
        """If so, the highest rate will not be reported, and further rates would only take time."""
        so_far = Recording[Sweeps](interference=self._session.interference)
        return any(disturbed_timings(so_far, load=rate_name(self._name, rate)) for rate in self._sent)

    def send(self, rate: float) -> RateSample:
        if rate not in self._sent:
            self._sent[rate] = self._sample(rate)
        return self._sent[rate]

    def _sample(self, rate: float) -> RateSample:
        """A later turn needs the reply before it, so each turn of the conversations is a wave of its own."""
        turns, load = self._workload.turns, rate_name(self._name, rate)
        prompts = self._prompts(rate, search.request_count(self._workload, self._job.sizes, rate))
        waves, faults = list[Traffic](), list[Fault]()
        notes = [MADE_UP] * any(len(prompt.later_turns) < turns - 1 for prompt in prompts)
        for turn in range(1, turns + 1):
            prepared = self._prepared(prompts, turn)
            due = search.arrivals(self._job.sampler.seed, f"{self._name} {turn}", rate, len(prepared))
            sent = self._session.attempt(
                [each.request for each in prepared], MOST_IN_FLIGHT, arrivals=due, timed_as=load
            )
            if sent.fault and sent.fault.kind != "request":
                raise Interrupted(sent.fault)
            waves.append(sent.traffic)
            faults += [sent.fault] if sent.fault else []
            notes += (note for each in prepared for note in each.left_out)
            if turn < turns:
                completions = iter(sent.completions)
                answers = [_NO_ANSWER if reply.error else next(completions) for reply in sent.traffic.replies]
                prompts = [
                    continued(*each, turn) for each in zip(prompts, answers, self._usual.opened(prepared), strict=True)
                ]
        whole = {"concurrency": max(wave.concurrency for wave in waves), "left_out": tuple(dict.fromkeys(notes))}
        traffic = joined(waves).model_copy(update=whole)
        return RateSample(rate=rate, traffic=traffic, waves=turns, fault=next(iter(faults), None))

    def _prompts(self, rate: float, count: int) -> list[Prompt]:
        first = zlib.crc32(f"{rate:g} {self._job.sizes.share:g}".encode()) % _PLACES * _PLACE_STRIDE
        return self._job.sampler.numbered(PROMPT_SALT, self._name, range(first, first + count), media=True)

    def _prepared(self, prompts: Sequence[Prompt], turn: int) -> list[workloads.Prepared]:
        sampler, limit, run_on = self._job.sampler, self._usual.limit, self._workload.shaped
        return workloads.prepare(self._session, sampler, self._name, prompts, limit, run_on=run_on, seen_once=turn > 1)
