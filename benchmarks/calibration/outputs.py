"""Resamples what a server wrote, with a fault planted or none."""

import math
import random
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from benchmarks.calibration.draw import Draw, changed, evidence_of
from benchmarks.calibration.runs import Judged, judge
from specconform._evidence.batches import BatchReply, TokenLogprobs
from specconform._evidence.run import Recording
from specconform._evidence.scores import Scored, Scores
from specconform._evidence.served import ServedScores
from specconform.checks.sampling import evidence as settings

_NO_TOKEN = -1


def identity(draw: Draw, wrong_share: float = 0, regret: float = 0) -> Judged:
    """A prompt brings along all that the baseline said of it, so the tolerance is measured anew."""
    arms, luck = draw.recorded.arms, draw.luck("prompts")
    written, scores = evidence_of(arms.speculative), evidence_of(arms.baseline)
    known = {(each.prompt_id, each.tokens): each for each in (*scores.reference.values(), *scores.outputs)}
    phases, drawn = [], []
    for phase in written.phases:
        replies = luck.choices(phase.replies, k=len(phase.replies))
        scored = [_spoil(known[reply.prompt_id, reply.tokens], wrong_share, regret, luck) for reply in replies]
        replies = [changed(reply, tokens=each.tokens) for reply, each in zip(replies, scored, strict=True)]
        phases.append(changed(phase, replies=tuple(replies)))
        drawn += scored
    scores = changed(
        scores,
        reference={each.prompt_id: scores.reference[each.prompt_id] for each in drawn},
        repeats=tuple(repeat for each in drawn for repeat in scores.repeats if repeat.prompt_id == each.prompt_id),
        outputs=tuple(each for each in drawn if each is not scores.reference[each.prompt_id]),
    )
    chats = draw.luck("chats").choices(written.chats, k=len(written.chats))
    arms = replace(
        arms,
        speculative=changed(arms.speculative, evidence=changed(written, phases=tuple(phases), chats=tuple(chats))),
        baseline=changed(arms.baseline, evidence=scores),
        served_scores=_other_replies(draw),
    )
    return judge(draw.real.case, draw.test, arms)


def _other_replies(draw: Draw) -> Recording[ServedScores] | None:
    """The scored replies to other checks. One that is drawn twice stands for two."""
    arms = draw.recorded.arms
    if not (arms.served_scores and (scores := arms.served_scores.complete)):
        return arms.served_scores
    real = scores.by_case.get(arms.server.id, ())
    drawn = enumerate(draw.luck("served").choices(real, k=len(real)))
    renamed = tuple(changed(each, reply=changed(each.reply, prompt_id=str(number))) for number, each in drawn)
    return changed(arms.served_scores, evidence=changed(scores, by_case={arms.server.id: renamed}))


def _spoil(scored: Scored, share: float, regret: float, luck: random.Random) -> Scored:
    """The text after a wrong token stays as it was: scored after that token, it would be as clean."""
    wrong = (
        [index for index, each in enumerate(scored.positions) if each.top and luck.random() < share] if share else []
    )
    if not wrong:
        return scored
    tokens, positions = list(scored.tokens), list(scored.positions)
    for index in wrong:
        tokens[index] = _NO_TOKEN
        positions[index] = changed(positions[index], logprob=positions[index].top[0][1] - regret)
    return changed(scored, tokens=tuple(tokens), positions=tuple(positions))


def sampling(draw: Draw, greedy_share: float = 0) -> Judged:
    """The real sample's own luck adds to that of the draw, so this errs more often than the check does."""
    arms, luck = draw.recorded.arms, draw.luck("prompts")
    rescored = evidence_of(arms.baseline)
    known = {(each.prompt_id, each.tokens): each for each in rescored.scored}
    added = []

    def greedier(answer: BatchReply) -> BatchReply:
        scored = known[answer.asked.prompt_id, answer.tokens]
        tokens = tuple(
            position.top[0][0] if position.top and luck.random() < greedy_share else token
            for token, position in zip(scored.tokens, scored.positions, strict=True)
        )
        added.append(changed(scored, tokens=tokens))
        return changed(answer, tokens=tokens)

    kinds = settings.TOP_K, settings.TEMPERATURE, settings.ORDINARY
    ours = _redrawn(arms.speculative, luck, greedier, lambda kind: kind in kinds)
    theirs = changed(arms.baseline, evidence=changed(rescored, scored=(*added, *rescored.scored)))
    return judge(draw.real.case, draw.test, replace(arms, speculative=ours, baseline=theirs))


def logprobs(draw: Draw, error: float = 0) -> Judged:
    def lower(value: TokenLogprobs) -> TokenLogprobs:
        if value.logprob is None or not error:
            return value
        return changed(value, logprob=value.logprob - error - math.log1p(math.exp(value.logprob) * math.expm1(-error)))

    def lowered(answer: BatchReply) -> BatchReply:
        return changed(answer, values=tuple(map(lower, answer.values)))

    arms = draw.recorded.arms
    ours = _redrawn(arms.speculative, draw.luck("prompts"), lowered, lambda _: True)
    plain = evidence_of(arms.baseline)
    theirs = changed(arms.baseline, evidence=changed(plain, noise=plain.noise and _other_noise(draw, plain.noise)))
    return judge(draw.real.case, draw.test, replace(arms, speculative=ours, baseline=theirs))


def state(draw: Draw) -> Judged:
    """Its requests build on each other, so they stay. What is drawn is the noise that they are held to."""
    arms = draw.recorded.arms
    replayed = evidence_of(arms.baseline)
    theirs = changed(arms.baseline, evidence=changed(replayed, scores=_other_noise(draw, replayed.scores)))
    return judge(draw.real.case, draw.test, replace(arms, baseline=theirs))


def _other_noise(draw: Draw, scores: Scores) -> Scores:
    return changed(scores, repeats=tuple(draw.luck("noise").choices(scores.repeats, k=len(scores.repeats))))


def _redrawn(
    recording: Recording[Any],
    luck: random.Random,
    plant: Callable[[BatchReply], BatchReply],
    wanted: Callable[[str], bool],
) -> Recording[Any]:
    batches = (
        changed(batch, answers=tuple(map(plant, luck.choices(batch.finished, k=len(batch.finished)))))
        if wanted(batch.kind)
        else batch
        for batch in evidence_of(recording).batches
    )
    return changed(recording, evidence=changed(evidence_of(recording), batches=tuple(batches)))
