"""Counts drafts on each workload, until the answer is clear."""

from collections.abc import Iterator

from specconform._checks.acceptance import judge_sample
from specconform._evidence.probes import Acceptance, AcceptanceSample
from specconform._evidence.traffic import Traffic
from specconform._probes import encoding
from specconform._probes.probe import Job, Probe
from specconform._probes.session import Session

_FEWEST_WAVES = 3
# Each look at the interval is another chance for it to mislead, so looks grow rarer.
_LOOK_GROWTH = 1.5


def record(session: Session, job: Job) -> Iterator[Acceptance]:
    samples: list[AcceptanceSample] = []
    for test in job.tests:
        if test.check == "acceptance" and test.workload and test.concurrency:
            samples.append(_sample(session, job, test.workload, test.concurrency))
            yield Acceptance(samples=tuple(samples))


def _sample(session: Session, job: Job, name: str, concurrency: int) -> AcceptanceSample:
    workload = job.supply.workload(name)
    fewest, most = (max(count, _FEWEST_WAVES * concurrency) for count in job.sizes.acceptance_requests)
    prompts = job.supply.for_acceptance(name, concurrency, most)
    length = workload.output_tokens or job.sizes.output_tokens
    waves: list[Traffic] = []
    sent, wanted = 0, fewest
    while True:
        wanted = min(len(prompts) // concurrency, -(-wanted // concurrency)) * concurrency
        requests = encoding.generations(session, prompts[sent:wanted], length, input_tokens=workload.input_tokens)
        # A wave at a time, because some engines count only in total.
        for start in range(0, len(requests), concurrency):
            session.ticker.detail = f"{name}, request {sent + start + 1}"
            waves.append(session.send(requests[start : start + concurrency], concurrency).traffic)
        sample = AcceptanceSample(workload=name, concurrency=concurrency, waves=tuple(waves))
        sent, wanted = wanted, round(wanted * _LOOK_GROWTH)
        finding = judge_sample(sample, job.case)
        if finding.verdict != "inconclusive" or "length" not in finding.figures or sent + concurrency > len(prompts):
            return sample


PROBE = Probe("acceptance", Acceptance, record, Acceptance, None, workloads=lambda job: dict(job.loads("acceptance")))
