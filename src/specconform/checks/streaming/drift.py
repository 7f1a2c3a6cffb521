"""An image or an adapter may reach the prompt and not the verify steps. A reply then starts right, and drifts."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from specconform._evidence.scores import ChatExchange
from specconform.checks._shared.chat_parting import Pair, most_from_noise, partings, side_by_side
from specconform.checks._shared.noise import NEVER_NOISE, Noise
from specconform.checks._shared.violations import Violation, drafted
from specconform.checks.streaming import topics
from specconform.checks.streaming.evidence import Answered, StreamPairs
from specconform.checks.streaming.inputs import by_topic


@dataclass
class Drift:
    violations: list[Violation] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    unclear: str | None = None


def answers_with_input(made: StreamPairs) -> list[Answered]:
    return [each for each in made.answers if topics.trigger(each.question) and not each.reply.error]


def judge(made: StreamPairs, repeated: StreamPairs, noise: Noise | None, named: Sequence[Violation]) -> Drift:
    """Topics that are wrong in another way, in `named`, would only be found again."""
    found, baseline = Drift(), {each.asked.key: each for each in repeated.with_logprobs if not each.reply.error}
    for topic, answers in by_topic(answers_with_input(made)).items():
        ours = (ChatExchange(asked=each.question, command=each.command, reply=each.reply) for each in answers)
        pairs = [(each, baseline[each.asked.key]) for each in ours if each.asked.key in baseline]
        if (adapter := answers[0].question.adapter) and adapter not in (repeated.adapters or ()):
            found.left_out.append(f"the answers with {topic} (the baseline lacks it)")
        elif 2 * len(pairs) < len(answers):
            found.unclear = f"{topic}: the baseline answered {len(pairs)} of {len(answers)} open questions"
        elif not any(each.scope == topic for each in named):
            _compare(topic, pairs, noise, found)
    drafts = drafted(each.reply for each in made.answers)
    if drafts and not drafts.proposed:
        found.left_out.append("open questions with an image or an adapter in a verify step (nothing was drafted)")
    return found


def _compare(topic: str, pairs: Sequence[Pair], noise: Noise | None, found: Drift) -> None:
    _, wrong, unknown = partings(pairs, noise.wide_tolerance if noise else NEVER_NOISE, loses_tails=False)
    if len(wrong) > most_from_noise(noise):
        ours, theirs = wrong[0]
        summary = f"{topic}: {len(wrong)} of {len(pairs)} replies part from the baseline's at no near-tie"
        code, lines = f"wrong_reply.{topics.trigger(ours.asked)}", side_by_side(ours.reply, theirs.reply)
        found.violations.append(Violation(code, summary, lines, ours.command, len(wrong), kind="wrong_reply"))
    elif len(wrong) + len(unknown) > most_from_noise(noise):
        found.left_out.append(f"the answers with {topic} that differ (the baseline gave no logprobs for them)")
