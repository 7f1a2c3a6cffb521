"""A chat gets the baseline's reasoning and content. It may part from them only at one of the baseline's near-ties."""

from collections.abc import Iterator, Sequence

from specconform._evidence.scores import ChatExchange
from specconform._evidence.verdict import EVERY_CHAT_FAILS
from specconform.checks._shared.chat_parting import most_from_noise, partings, side_by_side
from specconform.checks._shared.judgement import warning
from specconform.checks._shared.noise import Noise
from specconform.checks._shared.statistics import clearly_more
from specconform.checks._shared.violations import Violation, attribute
from specconform.checks.identity.part import Part

FAILURES = (EVERY_CHAT_FAILS, "chat_failed.error", "chat_failed.refused")
WRONG_CHAT = "wrong_text.chat"


def failures(ours: Sequence[ChatExchange], theirs: Sequence[ChatExchange]) -> list[Violation]:
    if ours and theirs and all(chat.reply.error for chat in (*ours, *theirs)):
        summary = (
            f"every chat fails, with and without speculation: {ours[0].reply.error}; "
            "mend the chat template, or set chat = false for a model without one"
        )
        count = len(ours)
        return [Violation(EVERY_CHAT_FAILS, summary, command=ours[0].command, count=count, of=count, in_baseline=True)]
    return attribute(_failed(ours), _failed(theirs))


def _failed(chats: Sequence[ChatExchange]) -> Iterator[Violation]:
    failed = [chat for chat in chats if chat.reply.error]
    for chat in failed:
        code, what = ("chat_failed.refused", "refused") if chat.reply.refused else ("chat_failed.error", "failed")
        count = sum(each.reply.refused == chat.reply.refused for each in failed)
        summary = f"{count} of {len(chats)} chats {what} on /v1/chat/completions: {chat.reply.error}"
        yield Violation(code, summary, command=chat.command, of=len(chats), scope=chat.asked.topic)


def judge(
    ours: Sequence[ChatExchange],
    theirs: Sequence[ChatExchange],
    noise: Noise,
    differing: tuple[int, int],
    *,
    loses_tails: bool = False,
) -> Part:
    """`differing` counts the outputs for token ids that differ from the baseline's, and all of them."""
    baselines = {chat.asked.topic: chat for chat in theirs if not chat.reply.error}
    pairs = [(chat, baselines[topic]) for chat in ours if (topic := chat.asked.topic) in baselines]
    pairs = [(chat, other) for chat, other in pairs if not chat.reply.error]
    if not pairs:
        unclear = "the baseline answered none of the chats that the speculative server did"
        return Part(unclear=unclear if any(not chat.reply.error for chat in ours) else None)
    ties, wrong, unknown = partings(pairs, noise.wide_tolerance, loses_tails=loses_tails)
    parted = [*ties, *wrong, *unknown]
    judgement = Part(metrics={"chats": len(pairs), "chats_differing": len(parted)})
    judgement.passed = f"{len(pairs) - len(parted)} of {len(pairs)} chats are equal" + (
        ", and the others part at a near-tie" if parted and not wrong and not unknown else ""
    )
    if unknown and clearly_more(len(unknown), len(pairs), *differing):
        wrong += unknown
    elif unknown:
        judgement.left_out.append(f"{len(unknown)} chats that differ (the baseline gave no logprobs for them)")
    summary = f"{len(wrong)} of {len(pairs)} chats get another reply than the baseline's, and no near-tie explains it"
    if len(wrong) > most_from_noise(noise):
        chat, other = wrong[0]
        question = f"messages: {chat.asked.body['messages']!r}"
        lines = question, *side_by_side(chat.reply, other.reply)
        judgement.violations.append(Violation(WRONG_CHAT, summary, lines, chat.command, len(wrong), len(pairs)))
    elif wrong:
        noisy = f"{summary}; so few count as noise unless another seed shows more"
        judgement.warnings.append(warning("lone_wrong_token", noisy, len(wrong), len(pairs)))
    return judgement
