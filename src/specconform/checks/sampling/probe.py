"""Sends requests under each sampling setting. The baseline scores their tokens, and repeats those that went wrong."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from specconform._evidence.batches import RequestBatch, Sampling
from specconform._evidence.scores import Scored
from specconform._matrix.matrix import REPETITIVE
from specconform._probing import encoding
from specconform._probing.job import Job
from specconform._probing.session import Session
from specconform.checks._shared import copy_prompts, scoring
from specconform.checks._shared.batches import BatchSender, request_of
from specconform.checks.sampling import sampled_drafts, settings, table, table_probe
from specconform.checks.sampling.evidence import (
    BIAS,
    COPY_GREEDY,
    COPY_SAMPLED,
    GREEDY,
    MIXED,
    ORDINARY,
    Rescored,
    Sampled,
)
from specconform.checks.sampling.judge import broken_rules
from specconform.checks.sampling.table_rules import distinct_defaults
from specconform.checks.sampling.tokens import is_scored, rule_of
from specconform.engines.client import CompletionRequest

_CERTAIN = 100  # the largest bias that the OpenAI protocol allows
_HOT = 2
# Each is a period, a penalty, and a bias that keeps a model on so short a cycle until the penalty has grown.
_PENALTIES = ((1, 2.0, 3), (4, 2.0, 0), (2, 1.5, 1), (1, 1.0, 3), (3, 2.0, 1), (2, 2.0, 2))
_PENALIZED_PROMPT = 16
# One sample may miss what another showed, and the baseline is not to be cleared by chance.
_BASELINE_ROUNDS = 3
# What model cards recommend. Most requests have no seed, and an engine may have another sampler for those.
_AS_RECOMMENDED = Sampling(temperature=0.7, top_p=0.8, top_k=20, unset=("seed",))
_COPIED_TOKENS = 8


def record(session: Session, job: Job) -> Iterator[Sampled]:
    batches, seeds = BatchSender(session, tolerant=True), itertools.count(job.sampler.seed % 2**20 * 2**10)
    count, length = job.sizes.of(settings.PROMPTS), job.sizes.of(settings.REPLY_TOKENS)
    cycles = copy_prompts.unsure_cycles(session, job, settings.PROMPT_SALT, count, length)
    rows, unsent = BatchSender(session, tolerant=True), dict[str, str]()

    def so_far() -> Sampled:
        penalizes_prompt = session.client.penalizes_prompt
        return Sampled(batches=batches.done, penalizes_prompt=penalizes_prompt, table=rows.done, unsent=unsent)

    batches.send(GREEDY, [replace(cycles[0], max_tokens=job.case.k + 4)])
    mixed, concurrency = [], job.sizes.of(settings.CONCURRENCY)
    for requests in _settings(job, cycles, batches):
        kind = rule_of(requests[0].sampling)
        # An engine may take other kernels for a request that runs alone.
        parts = (part for part in (requests[:1], requests[1:]) if part)
        served = all(
            not batches.send(kind, _seeded(part, seeds), min(concurrency, len(part))).rejection for part in parts
        )
        mixed += requests[-1:] if served else []
        yield so_far()
    if mixed:
        # An engine has to spread each request's own settings over all the rows of its draft.
        shorter = [replace(each, max_tokens=min(each.max_tokens, max(6, length // 2))) for each in mixed]
        batches.send(MIXED, _seeded(shorter, seeds), len(mixed))
        yield so_far()
    material = table_probe.material_of(session, job, cycles, batches.done[0].answers[0].tokens)
    for row in table.ROWS:
        if reason := table_probe.send(rows, row, material, concurrency):
            unsent[row.kind] = reason
        yield so_far()
    if any(rule_of(each.sampling) == ORDINARY for each in mixed):
        _copy(batches, job, seeds)
        yield so_far()


def _copy(batches: BatchSender, job: Job, seeds: Iterator[int]) -> None:
    """Whole cycles, which a model copies at a low temperature as it does greedily, so that as much is accepted."""
    count = max(2, job.sizes.of(settings.PROMPTS))
    prompts = job.sampler.numbered(settings.PROMPT_SALT, REPETITIVE, range(count, 2 * count))
    steps = math.ceil(_COPIED_TOKENS / (job.case.k + 1))
    copies = encoding.requests(batches.session, prompts, 1 + steps * (job.case.k + 1))
    for requests, concurrency in (copies[: count // 2], 1), (copies, count):
        start = len(batches.done)
        for _ in range(sampled_drafts.ROUNDS):
            for sampling in sampled_drafts.SETTINGS:
                sampled = (replace(each, sampling=sampling) for each in requests)
                batches.send(COPY_SAMPLED, _seeded(sampled, seeds), concurrency)
            # These come last, or a drafter that fades with each request would seem to die of sampling.
            batches.send(COPY_GREEDY, requests, concurrency)
            if not any(each.is_suspect for each in sampled_drafts.tallies(batches.done[start:])):
                break


def _settings(job: Job, cycles: list[CompletionRequest], batches: BatchSender) -> Iterator[list[CompletionRequest]]:
    """The requests for each setting in turn. Each is so extreme that one token that escapes it stands out."""
    cycle, greedy, brief = cycles[0], batches.done[0].answers[0].tokens, max(8, job.case.k + 4)
    # The token that a drafter would propose, at each place in a run.
    bans = [
        replace(cycle, max_tokens=len(greedy[: place + 3]), sampling=Sampling(bias=((token, -_CERTAIN),)))
        for place, token in enumerate(greedy[1 : job.case.k + 2], start=1)
    ]
    if bans:
        yield bans
    # Only the first few of those may come, so that a run begins and has to be broken off.
    yield [
        replace(cycle, max_tokens=few + 3, sampling=Sampling(bias=tuple(dict.fromkeys(allowed, _CERTAIN).items())))
        for few in sorted({2, job.case.k + 1})
        if (allowed := greedy[:few] or cycle.prompt[-1:])
    ]
    biased = Sampled(batches=tuple(each for each in batches.done if each.kind == BIAS), penalizes_prompt=False)
    heeds_bias = not any(each.rejection for each in biased.batches) and not broken_rules(biased, ())
    penalizes_prompt = batches.session.client.penalizes_prompt
    yield [
        _penalized(each, period, penalty, lead * heeds_bias, penalizes_prompt)
        for each in cycles[:2]
        for period, penalty, lead in _PENALTIES[: job.sizes.of(settings.PENALTY_SETTINGS)]
    ]
    for cut in Sampling(temperature=_HOT, min_p=0.8), Sampling(temperature=_HOT, top_p=1e-4):
        yield [replace(each, max_tokens=brief, sampling=cut) for each in cycles]
    # With three tokens left, the baseline's list gives their chances at any temperature.
    copies = cycles * job.sizes.of(settings.TOP_K_SAMPLES_PER_PROMPT)
    yield [replace(each, sampling=Sampling(temperature=_HOT, top_k=3)) for each in copies]
    # After two random words a model is unsure, so that a few tokens tell sampling from greedy decoding.
    openings = [replace(each, prompt_id=f"{each.prompt_id}/opening", prompt=each.prompt[:3]) for each in cycles]
    yield [replace(each, sampling=Sampling(temperature=1)) for each in (*openings * 3, *cycles[1:])]
    unsure = *(openings * 2)[: max(2, len(cycles))], *cycles[1:3]
    heats = job.sizes.of(settings.TEMPERATURES)
    ordinary = [replace(each, sampling=Sampling(temperature=heat)) for heat in heats for each in unsure]
    yield [*ordinary, *(replace(each, sampling=_AS_RECOMMENDED) for each in cycles)]


def _penalized(
    cycle: CompletionRequest, period: int, penalty: float, lead: float, penalizes_prompt: bool
) -> CompletionRequest:
    """A cycle shorter than a draft, which the penalty breaks once it has counted a few turns of the reply."""
    turn, turns = cycle.prompt[-period:], _PENALIZED_PROMPT // period
    lead += penalty * turns * penalizes_prompt  # where the prompt counts too, its share is given back
    bias = tuple((token, lead) for token in dict.fromkeys(turn) if lead)
    sampling = Sampling(frequency_penalty=penalty, presence_penalty=2 - penalty, bias=bias)
    name = f"{cycle.prompt_id}/period-{period}"
    return replace(cycle, prompt_id=name, prompt=cycle.prompt[:1] + turn * turns, sampling=sampling)


def _seeded(requests: Iterable[CompletionRequest], seeds: Iterator[int]) -> list[CompletionRequest]:
    return [
        replace(request, sampling=request.sampling and request.sampling.model_copy(update={"seed": next(seeds)}))
        for request in requests
    ]


def rescore(session: Session, earlier: Sequence[tuple[Job, Sampled]]) -> Iterator[Rescored]:
    scored: dict[tuple[str, tuple[int, ...]], Scored] = {}

    def score(batches: Iterable[RequestBatch], of_table: Iterable[RequestBatch]) -> tuple[Scored, ...]:
        answers = (answer for batch in batches for answer in batch.finished if is_scored(answer))
        for answer in *answers, *distinct_defaults(of_table):
            name, tokens = key = answer.asked.prompt_id, answer.tokens
            if key not in scored:
                session.progress.detail = f"scoring output {len(scored) + 1}"
                neutral = CompletionRequest(name, answer.asked.prompt, len(tokens), logprobs=True)
                positions = scoring.score(session, neutral, (), tokens)
                scored[key] = Scored(prompt_id=name, tokens=tokens, positions=positions)
        return tuple(scored.values())

    ours = score(
        (batch for _, sampled in earlier for batch in sampled.batches),
        (batch for _, sampled in earlier for batch in sampled.table),
    )
    yield Rescored(scored=ours)
    batches, seeds = BatchSender(session, tolerant=True), itertools.count(2**30)
    again = {rule: sampled for _, sampled in earlier for rule in broken_rules(sampled, ours)}
    for rule, sampled in again.items():
        for batch in (batch for batch in sampled.batches if batch.kind == rule):
            requests = [request_of(answer.asked) for answer in batch.answers]
            rounds = _BASELINE_ROUNDS if requests[0].sampling and requests[0].sampling.temperature else 1
            batches.send(rule, _seeded(requests * rounds, seeds), batch.traffic.concurrency)
    rows = table_probe.repeat(session, earlier)
    yield Rescored(scored=score(batches.done, rows), batches=batches.done, table=rows)
