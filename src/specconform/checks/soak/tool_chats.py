"""Rare faults under load: of hundreds of concurrent chats that should call a tool, none ends before its call."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from specconform._evidence.chat import ChatReply
from specconform._evidence.verdict import Finding
from specconform.checks._shared.judgement import warning
from specconform.checks._shared.statistics import clearly_more
from specconform.checks._shared.violations import Violation, attribute, described
from specconform.checks.soak.evidence import ToolChat

LOST, BROKEN, EMPTY = "missing_tool_call.under_load", "invalid_json.under_load", "empty_tool_call.under_load"
_FALSE_ALARMS = 1e-3  # which takes 10 of the 16 questions
_SUMMARIES = {
    LOST: "a chat ends before its tool call",
    BROKEN: "the arguments of a tool call are not JSON",
    EMPTY: "a tool call has no arguments",
    "request_failed": "a tool chat failed",
}


@dataclass(frozen=True)
class Faults:
    violations: list[Violation] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)


def is_complete(reply: ChatReply) -> bool:
    return not reply.error and bool(reply.tool_calls) and not _flaw_in_calls(reply)


def _flaw_in_calls(reply: ChatReply) -> str | None:
    """A parser that loses a call's arguments may put `{}` in their place."""
    try:
        arguments = [json.loads(call.arguments) for call in reply.tool_calls]
    except (ValueError, RecursionError):
        return BROKEN
    return None if all(arguments) else EMPTY


def sent(chats: Sequence[ToolChat]) -> int:
    return sum(chat.sent for chat in chats)


def _incomplete(chats: Sequence[ToolChat]) -> Iterator[tuple[ToolChat, ChatReply, str | None]]:
    """Each with its code. It has none if it answers in words or runs to the limit, which may be the model's choice."""
    preambles = {"", *(text for chat in chats for text in chat.preambles)}
    for chat, reply in [(each, reply) for each in chats for reply in each.incomplete]:
        if reply.error or reply.finish == "length":
            yield chat, reply, "request_failed" if reply.error else None
        else:
            ended = any(text.startswith(reply.content.strip()) for text in preambles)
            yield chat, reply, _flaw_in_calls(reply) or (LOST if ended else None)


def faults(chats: Sequence[ToolChat]) -> Iterator[Violation]:
    for chat, reply, code in _incomplete(chats):
        if code:
            lines = (described(reply),)
            yield Violation(code, _SUMMARIES[code], lines, chat.command, of=sent(chats), kind="tool_chats")


def _choices(chats: Sequence[ToolChat]) -> Counter[str]:
    """By question, the replies that may lack their call by the model's choice."""
    return Counter(chat.question.key for chat, _, code in _incomplete(chats) if code is None)


def _is_lopsided(worse: int, better: int) -> bool:
    """The sign test."""
    ways = sum(math.comb(worse + better, count) for count in range(better + 1))
    return bool(ways <= _FALSE_ALARMS * 2 ** (worse + better))


def _not_by_choice(ours: Sequence[ToolChat], theirs: Sequence[ToolChat]) -> Iterator[Violation]:
    """A call that the parser missed is text, and garbage runs to the limit. Only the baseline tells those from choices.

    The chats are greedy, so one near-tie can decide all those of a question. So the question is the unit.
    """
    own, other = _choices(ours), _choices(theirs)
    asked = {chat.question.key: chat.sent for chat in theirs}
    leads = [own[key] * asked[key] - other[key] * chat.sent for chat in ours if (key := chat.question.key) in asked]
    counts = own.total(), sent(ours), other.total(), sent(theirs)
    if _is_lopsided(sum(lead > 0 for lead in leads), sum(lead < 0 for lead in leads)) and clearly_more(*counts):
        chat, reply = next((chat, reply) for chat, reply, code in _incomplete(ours) if code is None)
        summary = (
            f"{own.total():,} of {sent(ours):,} chats give text or run to their limit in place of a call, "
            f"and {other.total():,} of {sent(theirs):,} without speculation"
        )
        yield Violation(LOST, summary, (described(reply),), chat.command, own.total(), sent(ours), "tool_chats")


def _doubted(chats: Sequence[ToolChat]) -> list[Violation]:
    """All but a call that went wrong just once, which no sample of the baseline could tell from the model's doing."""
    found = list(faults(chats))
    return found if len(found) > 1 else [each for each in found if each.code == "request_failed"]


def in_doubt(chats: Sequence[ToolChat]) -> bool:
    return bool(_doubted(chats)) or _is_lopsided(len(_choices(chats)), 0)


def against_baseline(ours: Sequence[ToolChat], theirs: Sequence[ToolChat]) -> Faults:
    if found := [*attribute(_doubted(ours), faults(theirs)), *_not_by_choice(ours, theirs)]:
        return Faults(found)
    once = (f"{each.summary}, in 1 of {each.of:,}; raise tool_chats to see whether it recurs" for each in faults(ours))
    return Faults(warnings=[warning("lone_lost_call", summary, of=sent(ours)) for summary in once])
