"""Sends requests under each sampling setting. The baseline scores their tokens, and repeats those that went wrong."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from specconform._checks.sampling import broken_rules, is_scored, rule_of
from specconform._engines.wire import Generation
from specconform._evidence.probes import Scored
from specconform._evidence.sampling import MIXED, PLAIN, Rescored, Sampled
from specconform._evidence.trials import Sampling, Trial
from specconform._matrix.matrix import REPETITIVE
from specconform._probes import edges, scoring
from specconform._probes.probe import Job, Probe
from specconform._probes.session import Session
from specconform._probes.trials import Trials, generation_of

_CERTAIN = 100  # the largest bias that the OpenAI protocol allows
_HOT = 2
# Each is a period, a penalty, and a bias that keeps a model on so short a cycle until the penalty has grown.
_PENALTIES = ((1, 2.0, 3), (4, 2.0, 0), (2, 1.5, 1), (1, 1.0, 3), (3, 2.0, 1), (2, 2.0, 2))
_PENALIZED_PROMPT = 16
# One sample may miss what another showed, and the baseline is not to be cleared by chance.
_BASELINE_ROUNDS = 3


def record(session: Session, job: Job) -> Iterator[Sampled]:
    trials, seeds = Trials(session, tolerant=True), itertools.count(job.supply.seed % 2**20 * 2**10)
    count, length = job.sizes.pick((1, 12), (4, 24), (8, 32), (16, 48))
    cycles = edges.unsure_cycles(session, job, "sampling", count, length)
    trials.send(PLAIN, [replace(cycles[0], max_tokens=job.case.k + 4)])
    mixed = []
    for requests in _settings(job, cycles, trials):
        trial = trials.send(rule_of(requests[0].sampling), _seeded(requests, seeds), job.sizes.pick(2, 4, 8, 8))
        mixed += [] if trial.rejection else requests[-1:]
        yield Sampled(trials=trials.done, penalizes_prompt=session.wire.penalizes_prompt)
    if mixed:
        # An engine has to spread each request's own settings over all the rows of its draft.
        shorter = [replace(each, max_tokens=min(each.max_tokens, max(6, length // 2))) for each in mixed]
        trials.send(MIXED, _seeded(shorter, seeds), len(mixed))
        yield Sampled(trials=trials.done, penalizes_prompt=session.wire.penalizes_prompt)


def _settings(job: Job, cycles: list[Generation], trials: Trials) -> Iterator[list[Generation]]:
    """The requests for each setting in turn. Each is so extreme that one token that escapes it stands out."""
    cycle, plain, brief = cycles[0], trials.done[0].answers[0].tokens, max(8, job.case.k + 4)
    # The token that a drafter would propose, at each place in a run.
    bans = [
        replace(cycle, max_tokens=len(plain[: place + 3]), sampling=Sampling(bias=((token, -_CERTAIN),)))
        for place, token in enumerate(plain[1 : job.case.k + 2], start=1)
    ]
    if bans:
        yield bans
    # Only the first few of those may come, so that a run begins and has to be broken off.
    yield [
        replace(cycle, max_tokens=few + 3, sampling=Sampling(bias=tuple(dict.fromkeys(allowed, _CERTAIN).items())))
        for few in sorted({2, job.case.k + 1})
        if (allowed := plain[:few] or cycle.prompt[-1:])
    ]
    biased, penalizes_prompt = trials.done[-1], trials.session.wire.penalizes_prompt
    heeds_bias = not biased.rejection and not broken_rules(Sampled(trials=(biased,), penalizes_prompt=False), ())
    yield [
        _penalized(each, period, penalty, lead * heeds_bias, penalizes_prompt)
        for each in cycles[:2]
        for period, penalty, lead in _PENALTIES[: job.sizes.pick(3, 6, 6, 6)]
    ]
    for cut in Sampling(temperature=_HOT, min_p=0.8), Sampling(temperature=_HOT, top_p=1e-4):
        yield [replace(each, max_tokens=brief, sampling=cut) for each in cycles]
    # With three tokens left, the baseline's list gives their chances at any temperature.
    yield [replace(each, sampling=Sampling(temperature=_HOT, top_k=3)) for each in cycles * job.sizes.pick(5, 6, 8, 8)]
    # After two random words a model is unsure, so that a few tokens tell sampling from greedy decoding.
    openings = [replace(each, prompt_id=f"{each.prompt_id}/opening", prompt=each.prompt[:3]) for each in cycles]
    yield [replace(each, sampling=Sampling(temperature=1)) for each in (*openings * 3, *cycles[1:])]


def _penalized(cycle: Generation, period: int, penalty: float, lead: float, penalizes_prompt: bool) -> Generation:
    """A cycle shorter than a draft, which the penalty breaks once it has counted a few turns of the reply."""
    turn, turns = cycle.prompt[-period:], _PENALIZED_PROMPT // period
    lead += penalty * turns * penalizes_prompt  # where the prompt counts too, its share is given back
    bias = tuple((token, lead) for token in dict.fromkeys(turn) if lead)
    return replace(
        cycle,
        prompt_id=f"{cycle.prompt_id}/period-{period}",
        prompt=cycle.prompt[:1] + turn * turns,
        sampling=Sampling(frequency_penalty=penalty, presence_penalty=2 - penalty, bias=bias),
    )


def _seeded(requests: Iterable[Generation], seeds: Iterator[int]) -> list[Generation]:
    return [
        replace(request, sampling=request.sampling and request.sampling.model_copy(update={"seed": next(seeds)}))
        for request in requests
    ]


def rescore(session: Session, earlier: Sequence[tuple[Job, Sampled]]) -> Iterator[Rescored]:
    scored: dict[tuple[str, tuple[int, ...]], Scored] = {}

    def score(trials: Iterable[Trial]) -> tuple[Scored, ...]:
        for answer in (answer for trial in trials for answer in trial.finished if is_scored(answer)):
            name, tokens = key = answer.asked.prompt_id, answer.tokens
            if key not in scored:
                session.ticker.detail = f"scoring output {len(scored) + 1}"
                neutral = Generation(name, answer.asked.prompt, len(tokens), logprobs=True)
                scored[key] = Scored(
                    prompt_id=name, tokens=tokens, positions=scoring.score(session, neutral, (), tokens)
                )
        return tuple(scored.values())

    ours = score(trial for _, sampled in earlier for trial in sampled.trials)
    yield Rescored(scored=ours)
    trials, seeds = Trials(session, tolerant=True), itertools.count(2**30)
    again = {rule: sampled for _, sampled in earlier for rule in broken_rules(sampled, ours)}
    for rule, sampled in again.items():
        for trial in (trial for trial in sampled.trials if trial.kind == rule):
            requests = [generation_of(answer.asked) for answer in trial.answers]
            rounds = _BASELINE_ROUNDS if requests[0].sampling and requests[0].sampling.temperature else 1
            trials.send(rule, _seeded(requests * rounds, seeds), trial.traffic.concurrency)
    yield Rescored(scored=score(trials.done), trials=trials.done)


PROBE = Probe("sampling", Sampled, record, Rescored, rescore, borrows_noise=True, workloads=lambda job: [REPETITIVE])
