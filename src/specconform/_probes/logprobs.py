"""Asks both arms for logprobs: alone, streamed, of the prompt, and in a batch in which only some requests want them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from specconform._engines.wire import Generation
from specconform._evidence.logprobs import ALONE, BATCHED, OF_THE_PROMPT, STREAMED, WITHOUT, Logprobs
from specconform._evidence.probes import Scored, Scores
from specconform._evidence.trials import Answer
from specconform._probes import edges, encoding, reference, scoring
from specconform._probes.probe import Job, Probe
from specconform._probes.session import Session
from specconform._probes.trials import Trials, generation_of


def record(session: Session, job: Job) -> Iterator[Logprobs]:
    trials = Trials(session, tolerant=True)
    for kind, requests, concurrency in _plan(session, job):
        trials.send(kind, requests, concurrency)
        yield Logprobs(trials=trials.done)


def _plan(session: Session, job: Job) -> Iterator[tuple[str, list[Generation], int]]:
    count, length = job.sizes.pick((2, 12), (6, 32), (12, 64), (24, 128))
    real = job.supply.numbered("logprobs", job.supply.first_workload, range(count // 2))
    # The cycles go first, where every kind of request takes from: any method drafts on them.
    plain = [
        *edges.unsure_cycles(session, job, "logprobs", count // 2, length),
        *encoding.generations(session, real, length),
    ]
    asking = [replace(request, logprobs=True) for request in plain]
    yield ALONE, asking, 1
    yield STREAMED, [replace(request, stream=True) for request in asking[: count // 2]], 1
    batch = [*asking, *plain[: count // 2]]
    if session.wire.teacher_forcing:
        scoring = [replace(request, score_last=min(length, len(request.prompt) - 1)) for request in plain]
        yield OF_THE_PROMPT, scoring, 1
        batch += scoring[-1:]
    yield BATCHED, batch, len(batch)
    yield WITHOUT, plain[: count // 2], 1


def repeat(session: Session, earlier: Sequence[tuple[Job, Logprobs]]) -> Iterator[Logprobs]:
    trials = Trials(session, tolerant=True)
    for trial in earlier[0][1].trials:  # the plan is the same for every server of a group
        if trial.kind != WITHOUT:
            trials.repeat(trial)
    yield Logprobs(trials=trials.done)
    alone = trials.done[0]
    answers = [answer for trial in trials.done for answer in trial.answers if answer.asked.logprobs]
    if any(trial.rejection for trial in trials.done) or any(len(a.values) != len(a.tokens) for a in answers):
        return  # its logprobs are not fit to measure noise on
    requests = {answer.asked.prompt_id: generation_of(answer.asked) for answer in alone.answers}
    # Its later replies to the same prompts came from the cache, which is noise of its own.
    again = tuple(map(_as_scored, answers[len(alone.answers) :]))
    own = Scores(reference={a.asked.prompt_id: _as_scored(a) for a in alone.answers}, repeats=again, outputs=())
    # The prompts that stay out of the batch have their replies computed as a prompt, on any engine.
    half = list(requests)[: len(requests) // 2]
    batch = reference.Batch.like(session, half, [(job.case, len(requests)) for job, _ in earlier])
    # Bypassing the cache is one more way to compute a prefix, and is how the speculative server first met it.
    fresh = {name: replace(request, recompute=True) for name, request in requests.items()}
    yield Logprobs(trials=trials.done, noise=reference.with_noise(session, own, fresh, batch))


def _as_scored(answer: Answer) -> Scored:
    positions = scoring.positions(answer.tokens, [dict(value.top) for value in answer.values])
    return Scored(prompt_id=answer.asked.prompt_id, tokens=answer.tokens, positions=positions)


PROBE = Probe("logprobs", Logprobs, record, Logprobs, repeat, borrows_noise=True)
