"""Holds real outputs to the rule for the replies to other checks, with the noise measured on other prompts."""

import random

from benchmarks.calibration.draw import changed, evidence_of
from benchmarks.calibration.runs import Recorded
from specconform._evidence.served import ScoredReply, ServedReply
from specconform.checks._shared import noise, regrets
from specconform.checks.identity import served_judge


def is_stopped(real: Recorded, luck: random.Random) -> bool:
    """Half of identity's prompts give the noise, and the outputs for the other half stand for other traffic."""
    arms = real.tests[real.tests_of("identity")[0]].arms
    written, scores = evidence_of(arms.speculative), evidence_of(arms.baseline)
    measured = set(luck.sample(sorted(scores.reference), len(scores.reference) // 2))
    outputs, replies = regrets.outputs_in(scores), []
    for phase in written.phases:
        for reply in (reply for reply in phase.replies if reply.prompt_id not in measured):
            served = ServedReply(
                check="identity",
                prompt_id=reply.prompt_id,
                prompt=written.prompts[reply.prompt_id].tokens,
                tokens=reply.tokens,
                concurrency=phase.concurrency,
            )
            replies.append(ScoredReply(reply=served, scored=outputs[reply.prompt_id, reply.tokens].scored))
    half = changed(scores, repeats=tuple(each for each in scores.repeats if each.prompt_id in measured))
    return bool(served_judge.judge(replies, (), noise.measure(half), written.phases[-1].concurrency).violations)
