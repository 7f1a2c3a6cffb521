"""A chat gets the baseline's reasoning and content. It may part from them only at one of the baseline's near-ties."""

import re
from collections.abc import Iterator, Sequence

from specconform._evidence.chat import ChatReply
from specconform._evidence.scores import ChatExchange, ChatToken
from specconform._evidence.verdict import EVERY_CHAT_FAILS
from specconform.checks._shared.judgement import warning
from specconform.checks._shared.noise import Noise
from specconform.checks._shared.regrets import shared_prefix
from specconform.checks._shared.statistics import clearly_more
from specconform.checks._shared.violations import Violation, attribute, described
from specconform.checks.identity.part import Part

FAILURES = (EVERY_CHAT_FAILS, "chat_failed.error", "chat_failed.refused")
WRONG_CHAT = "wrong_text.chat"
# Two texts can part a little after their tokens do, since there are several ways to spell the same words.
_TOKENS_BACK = 3
_TAIL_CHARACTERS = 80
_MARKER = re.compile(r"<.*>|\[.*\]|.*\ufffd.*")  # a special token or a part of a character, which no text shows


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
    partings = (_parting(chat.reply, other.reply, loses_tails=loses_tails) for chat, other in pairs)
    parted = [(pair, at) for pair, at in zip(pairs, partings, strict=True) if at is not None]
    ties = [(pair, _is_a_near_tie(*pair, at, noise.wide_tolerance)) for pair, at in parted]
    wrong, unknown = ([pair for pair, tie in ties if tie is verdict] for verdict in (False, None))
    judgement = Part(metrics={"chats": len(pairs), "chats_differing": len(parted)})
    judgement.passed = f"{len(pairs) - len(parted)} of {len(pairs)} chats are equal" + (
        ", and the others part at a near-tie" if parted and not wrong and not unknown else ""
    )
    if unknown and clearly_more(len(unknown), len(pairs), *differing):
        wrong += unknown
    elif unknown:
        judgement.left_out.append(f"{len(unknown)} chats that differ (the baseline gave no logprobs for them)")
    summary = f"{len(wrong)} of {len(pairs)} chats get another reply than the baseline's, and no near-tie explains it"
    if len(wrong) > (2 if noise.measured and noise.chaotic else 1):
        chat, other = wrong[0]
        question = f"messages: {chat.asked.body['messages']!r}"
        lines = question, f"baseline: {described(other.reply)}", f"speculative: {described(chat.reply)}"
        judgement.violations.append(Violation(WRONG_CHAT, summary, lines, chat.command, len(wrong), len(pairs)))
    elif wrong:
        noisy = f"{summary}; so few count as noise unless another seed shows more"
        judgement.warnings.append(warning("lone_wrong_token", noisy, len(wrong), len(pairs)))
    return judgement


def _spaced(reply: ChatReply) -> str:
    """Parsers trim whitespace in their own ways. NUL ends the reasoning."""
    calls = (part for call in reply.tool_calls for part in (call.name, call.arguments))
    reasoning, content = " ".join(reply.reasoning.split()), " ".join(" ".join((reply.content, *calls)).split())
    return f"{reasoning}\0{content}" if content else reasoning


def _letters(text: str) -> str:
    return re.sub(r"[\s\0]", "", text)


def _parting(ours: ChatReply, theirs: ChatReply, *, loses_tails: bool) -> int | None:
    """How many visible characters the replies share, if they differ."""
    one, other = (_spaced(reply).rstrip("\ufffd") for reply in (ours, theirs))
    shared = shared_prefix(one, other)
    # The last few tokens at the limit are for `stopping` to judge.
    few = loses_tails or (shared >= len(other) / 3 and abs(len(one) - len(other)) <= _TAIL_CHARACTERS)
    cut = ours.finish == theirs.finish == "length" and shared == min(len(one), len(other)) and few
    return None if one == other or cut else len(_letters(other[:shared]))


def _is_a_near_tie(ours: ChatExchange, theirs: ChatExchange, parting: int, tolerance: float) -> bool | None:
    """Whether the baseline nearly chose a token that leads to our text. None if its logprobs do not reach there."""
    text, placed = _letters(_spaced(ours.reply)), _placed(theirs.tokens, _letters(_spaced(theirs.reply)))
    if not placed or placed[-1][1] < min(parting + 1, len(_letters(_spaced(theirs.reply)))):
        return None
    starts = sorted({start for start, _, _ in placed if start <= parting})[-_TOKENS_BACK:]
    for start, _, token in (entry for entry in placed if entry[0] in starts):
        for rival in (_letters(rival) for rival, regret in token.rivals if regret <= tolerance):
            if _MARKER.fullmatch(rival) or text.startswith(rival, start):
                return True
    return False


def _placed(tokens: Sequence[ChatToken], letters: str) -> list[tuple[int, int, ChatToken]]:
    """Where each token starts and ends in the visible text. A tag that a parser takes out has no width."""
    placed, at = [], 0
    for token in tokens:
        piece = _letters(token.text)
        width = len(piece) if letters.startswith(piece, at) else 0
        placed.append((at, at + width, token))
        at += width
    return placed
