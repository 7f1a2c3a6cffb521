"""The speculative server is timed until its own figure is tight, and the baseline repeats those requests."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from specconform._checks.speedup import own_doubt
from specconform._evidence.run import load_name
from specconform._evidence.speedup import Speeds, SpeedSample
from specconform._evidence.traffic import Traffic
from specconform._probes import encoding, serial
from specconform._probes.acceptance import LOOK_GROWTH
from specconform._probes.probe import Job, Probe
from specconform._probes.session import Session

# Requests in a round, for each that runs at once: enough that its start and its end are a small part of it.
_ROUND = 4
_TAIL = 192  # tokens kept of a reply that was made to run on, to see whether it loops


def record(session: Session, job: Job) -> Iterator[Speeds]:
    samples: list[SpeedSample] = []
    for name, concurrency in job.loads("speedup"):
        serial.warm_up(session, job, concurrency)
        samples.append(sample_until_tight(job, name, concurrency, partial(_rounds, session, job, name, concurrency)))
        yield Speeds(samples=tuple(samples))


def repeat(session: Session, earlier: Sequence[tuple[Job, Speeds]]) -> Iterator[Speeds]:
    everything = [(job, sample) for job, speeds in earlier for sample in speeds.samples]
    longest = {(s.workload, s.concurrency): s for _, s in sorted(everything, key=lambda pair: len(pair[1].replies))}
    job = earlier[0][0]
    samples: list[SpeedSample] = []
    for name, concurrency in dict.fromkeys((sample.workload, sample.concurrency) for _, sample in everything):
        serial.warm_up(session, job, concurrency)
        model, rounds = longest[name, concurrency], list[Traffic]()
        for count in [len(model.replies)] if concurrency == 1 else [len(each.replies) for each in model.rounds]:
            sent = sum(len(traffic.replies) for traffic in rounds)
            rounds += _rounds(session, job, name, concurrency, range(sent, sent + count), None)
        samples.append(SpeedSample(workload=name, concurrency=concurrency, rounds=tuple(rounds)))
        yield Speeds(samples=tuple(samples))


def sample_until_tight(
    job: Job, name: str, concurrency: int, send: Callable[[range, float | None], Iterator[Traffic]]
) -> SpeedSample:
    workload, pick = job.supply.workload(name), job.sizes.pick
    step = _ROUND * concurrency
    wanted, most = pick((4, 4), (8, 30), (16, 80), (40, 300)) if concurrency == 1 else (step, step * pick(1, 2, 3, 4))
    if workload.requests:
        wanted = most = max(workload.requests, 2 * concurrency)
    rounds: list[Traffic] = []
    sent, left = 0, workload.seconds
    while True:
        rounds += send(range(sent, wanted), left)
        sample = SpeedSample(workload=name, concurrency=concurrency, rounds=tuple(rounds))
        sent = len(sample.replies)
        left = workload.seconds and workload.seconds - sum(traffic.seconds for traffic in rounds)
        late = sent < wanted or (left is not None and left <= 0)
        if late or sent >= most or own_doubt(sample) <= pick(0.1, 0.08, 0.05, 0.025):
            return sample
        wanted = min(most, round(sent * LOOK_GROWTH) if concurrency == 1 else sent + step)


def _rounds(
    session: Session, job: Job, name: str, concurrency: int, indices: range, seconds: float | None
) -> Iterator[Traffic]:
    workload = job.supply.workload(name)
    if concurrency == 1 and not workload.shaped:
        spent = 0.0
        for traffic in serial.one_by_one(session, job, name, indices):
            yield traffic.model_copy(update={"replies": (traffic.replies[0].model_copy(update={"tokens": ()}),)})
            if seconds is not None and (spent := spent + traffic.seconds) > seconds:
                return
        return
    prompts = job.supply.for_load("speedup", name, concurrency, indices)
    length = workload.output_tokens or job.sizes.output_tokens
    requests = encoding.of_workload(session, job.supply, name, prompts, length, timed=True)
    requests = [replace(request, ignore_eos=workload.shaped) for request in requests]
    sent = session.send(requests, concurrency, seconds=seconds, timed_as=load_name(name, concurrency))
    replies = sent.traffic.replies
    if workload.shaped and not workload.random:
        tails = (completion.tokens[-_TAIL:] for completion in sent.completions)
        replies = tuple(reply.model_copy(update={"tokens": tail}) for reply, tail in zip(replies, tails, strict=True))
    yield sent.traffic.model_copy(update={"replies": replies})


PROBE = Probe(
    "speedup", Speeds, record, Speeds, repeat, piecemeal=True, workloads=lambda job: dict(job.loads("speedup"))
)
