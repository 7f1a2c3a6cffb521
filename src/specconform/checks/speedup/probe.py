"""The speculative server is timed until its confidence interval is narrow, and the baseline repeats those requests."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from specconform._evidence.folder import SECOND_BOOT
from specconform._evidence.run import Arms, load_name
from specconform._evidence.traffic import Traffic
from specconform._matrix.profiles import OUTPUT_TOKENS
from specconform._probing import encoding
from specconform._probing.job import Job, Step
from specconform._probing.session import Session
from specconform.checks._shared.spec import Tests
from specconform.checks.acceptance import serial
from specconform.checks.acceptance.probe import LOOK_GROWTH
from specconform.checks.speedup.evidence import Speeds, SpeedSample
from specconform.checks.speedup.judge import relative_margin, to_confirm
from specconform.checks.speedup.settings import MOST_ROUNDS, PROMPT_SALT, SERIAL_REQUESTS, TARGET_MARGIN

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
    workload, size = job.sampler.workload(name), job.sizes.of
    step = _ROUND * concurrency
    wanted, most = size(SERIAL_REQUESTS) if concurrency == 1 else (step, step * size(MOST_ROUNDS))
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
        if late or sent >= most or relative_margin(sample) <= size(TARGET_MARGIN):
            return sample
        wanted = min(most, round(sent * LOOK_GROWTH) if concurrency == 1 else sent + step)


def _rounds(
    session: Session, job: Job, name: str, concurrency: int, indices: range, seconds: float | None
) -> Iterator[Traffic]:
    workload = job.sampler.workload(name)
    if concurrency == 1 and not workload.shaped:
        spent = 0.0
        for traffic in serial.one_by_one(session, job, name, indices):
            yield traffic.model_copy(update={"replies": (traffic.replies[0].model_copy(update={"tokens": ()}),)})
            if seconds is not None and (spent := spent + traffic.seconds) > seconds:
                return
        return
    prompts = job.sampler.for_load(PROMPT_SALT, name, concurrency, indices)
    length = workload.output_tokens or job.sizes.of(OUTPUT_TOKENS)
    requests = encoding.of_workload(session, job.sampler, name, prompts, length, timed=True)
    requests = [replace(request, ignore_eos=workload.shaped) for request in requests]
    sent = session.send(requests, concurrency, seconds=seconds, timed_as=load_name(name, concurrency))
    replies = sent.traffic.replies
    if workload.shaped and not workload.random:
        tails = (completion.tokens[-_TAIL:] for completion in sent.completions)
        replies = tuple(reply.model_copy(update={"tokens": tail}) for reply, tail in zip(replies, tails, strict=True))
    yield sent.traffic.model_copy(update={"replies": replies})


def second_boot(job: Job, arms: Arms[Speeds, Speeds], red: Tests, worse: Tests) -> Step | None:
    slow = {*to_confirm(arms, job.case, [test.load for test in red]), *(test.load for test in worse)}
    timed = arms.speculative.evidence.samples if arms.speculative.evidence else ()
    samples = tuple(sample for sample in timed if (sample.workload, sample.concurrency) in slow)
    return Step("speedup" + SECOND_BOOT, partial(repeat, earlier=[(job, Speeds(samples=samples))])) if samples else None


def is_timed_already(baseline: Speeds, ours: Speeds) -> bool:
    pairs = ((sample, baseline.of(sample.workload, sample.concurrency)) for sample in ours.samples)
    return all(theirs and len(theirs.replies) >= len(sample.replies) for sample, theirs in pairs)
