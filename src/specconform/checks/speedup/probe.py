"""The speculative server is timed until its confidence interval is narrow, and the baseline repeats those requests."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from specconform._evidence.folder import SECOND_BOOT
from specconform._evidence.run import Arms, Fault, load_name
from specconform._evidence.traffic import Traffic
from specconform._matrix.profiles import Sizes
from specconform._matrix.schema import Workload
from specconform._probing import workloads
from specconform._probing.job import Job, Step
from specconform._probing.session import Session
from specconform.checks._shared.spec import Tests
from specconform.checks.acceptance import serial
from specconform.checks.acceptance.probe import FEWEST_WAVES, LOOK_GROWTH
from specconform.checks.speedup import long_prompts
from specconform.checks.speedup.evidence import Speeds, SpeedSample
from specconform.checks.speedup.judge import relative_margin, to_confirm
from specconform.checks.speedup.settings import MOST_ROUNDS, PROMPT_SALT, SERIAL_REQUESTS, TARGET_MARGIN

# Requests in a round, for each that runs at once: enough that its start and its end are a small part of it.
_ROUND = 4
_TAIL = 192  # tokens kept of a reply that was made to run on, to see whether it loops


def record(session: Session, job: Job) -> Iterator[Speeds]:
    samples, refused = list[SpeedSample](), dict[str, Fault]()
    for name, concurrency in job.loads("speedup"):
        serial.warm_up(session, job, concurrency)
        with serial.noting_refusal(session, job, (name, concurrency), refused):
            sample = sample_until_tight(job, name, concurrency, partial(_rounds, session, job, name, concurrency))
            samples.append(sample.model_copy(update={"left_out": tuple(workloads.unsent(job.sampler, name))}))
        yield Speeds(samples=tuple(samples), refused=refused)
    for ladder in long_prompts.record(session, job):
        yield Speeds(samples=tuple(samples), refused=refused, long_prompts=ladder)


def repeat(session: Session, earlier: Sequence[tuple[Job, Speeds]]) -> Iterator[Speeds]:
    everything = [(job, sample) for job, speeds in earlier for sample in speeds.samples]
    longest = {(s.workload, s.concurrency): s for _, s in sorted(everything, key=lambda pair: len(pair[1].replies))}
    job = earlier[0][0]
    samples: list[SpeedSample] = []
    for name, concurrency in dict.fromkeys((sample.workload, sample.concurrency) for _, sample in everything):
        serial.warm_up(session, job, concurrency)
        model, rounds, sent = longest[name, concurrency], list[Traffic](), 0
        for replies in [model.replies] if concurrency == 1 else [each.replies for each in model.rounds]:
            count = len(replies) // job.sampler.workload(name).turns
            rounds += _rounds(session, job, name, concurrency, range(sent, sent := sent + count), None)
        samples.append(SpeedSample(workload=name, concurrency=concurrency, rounds=tuple(rounds)))
        yield Speeds(samples=tuple(samples))
    for ladder in long_prompts.repeat(session, job, [each.long_prompts for _, each in earlier if each.long_prompts]):
        yield Speeds(samples=tuple(samples), long_prompts=ladder)


def sample_until_tight(
    job: Job, name: str, concurrency: int, send: Callable[[range, float | None], Iterator[Traffic]]
) -> SpeedSample:
    """`send` gets the numbers of prompts, each of which starts a conversation if the workload has turns."""
    workload = job.sampler.workload(name)
    wanted, most, step = sample_sizes(workload, concurrency, job.sizes)
    rounds: list[Traffic] = []
    sent, left = 0, workload.seconds
    while True:
        rounds += send(range(sent, wanted), left)
        sample = SpeedSample(workload=name, concurrency=concurrency, rounds=tuple(rounds))
        sent = len(sample.replies) // workload.turns
        left = workload.seconds and workload.seconds - sum(traffic.seconds for traffic in rounds)
        late = sent < wanted or (left is not None and left <= 0)
        if late or sent >= most or relative_margin(sample) <= job.sizes.of(TARGET_MARGIN):
            return sample
        wanted = min(most, round(sent * LOOK_GROWTH) if concurrency == 1 else sent + step)


def sample_sizes(workload: Workload, concurrency: int, sizes: Sizes) -> tuple[int, int, int]:
    """In prompts: the fewest, the most, and those of one more round."""
    step = _ROUND * concurrency
    wanted, most = sizes.of(SERIAL_REQUESTS) if concurrency == 1 else (step, step * sizes.of(MOST_ROUNDS))
    if workload.requests:
        wanted = most = max(workload.requests, 2 * concurrency)
    if workload.turns == 1:
        return wanted, most, step
    # A round is `concurrency` whole conversations, and counts as one value.
    fewest = FEWEST_WAVES + (concurrency == 1)
    wanted, most = (max(fewest, math.ceil(count / concurrency / workload.turns)) for count in (wanted, most))
    return wanted * concurrency, most * concurrency, concurrency


def _rounds(
    session: Session, job: Job, name: str, concurrency: int, indices: range, seconds: float | None
) -> Iterator[Traffic]:
    workload, spent = job.sampler.workload(name), 0.0
    if concurrency == 1 and not workload.shaped:
        rounds = serial.one_by_one(session, job, name, indices, timed=True)
    else:
        prompts = job.sampler.for_load(PROMPT_SALT, name, concurrency, indices)
        size = concurrency if workload.turns > 1 else len(prompts)
        send = partial(serial.sender_of(session, job, name).send, timed_as=load_name(name, concurrency))
        parts = (prompts[start : start + size] for start in range(0, len(prompts), size))
        rounds = (send(part, concurrency, seconds=seconds, run_on=workload.shaped) for part in parts)
    for traffic in rounds:
        tails = (reply.tokens[-_TAIL:] if workload.shaped and not workload.random else () for reply in traffic.replies)
        replies = (
            reply.model_copy(update={"tokens": tail}) for reply, tail in zip(traffic.replies, tails, strict=True)
        )
        yield traffic.model_copy(update={"replies": tuple(replies)})
        if seconds is not None and (spent := spent + traffic.seconds) > seconds:
            return


def second_boot(job: Job, arms: Arms[Speeds, Speeds], red: Tests, worse: Tests) -> Step | None:
    slow = {*to_confirm(arms, job.case, [test.load for test in red]), *(test.load for test in worse)}
    timed = arms.speculative.evidence.samples if arms.speculative.evidence else ()
    samples = tuple(sample for sample in timed if (sample.workload, sample.concurrency) in slow)
    return Step("speedup" + SECOND_BOOT, partial(repeat, earlier=[(job, Speeds(samples=samples))])) if samples else None


def is_timed_already(baseline: Speeds, ours: Speeds) -> bool:
    pairs = ((sample, baseline.of(sample.workload, sample.concurrency)) for sample in ours.samples)
    own, timed = (each.long_prompts.by_length.keys() if each.long_prompts else set() for each in (ours, baseline))
    return own <= timed and all(theirs and len(theirs.replies) >= len(sample.replies) for sample, theirs in pairs)
