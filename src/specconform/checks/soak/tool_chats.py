"""Rare faults under load: of hundreds of concurrent chats that should call a tool, none ends before its call."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from specconform._evidence.chat import ChatReply
from specconform._evidence.verdict import Finding
from specconform.checks._shared.judgement import warning
from specconform.checks._shared.violations import Violation, attribute, described
from specconform.checks.soak.evidence import ToolChat

LOST, BROKEN, EMPTY = "missing_tool_call.under_load", "invalid_json.under_load", "empty_tool_call.under_load"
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


def faults(chats: Sequence[ToolChat]) -> Iterator[Violation]:
    """To answer in words, or to run to the limit, is the model's choice."""
    preambles = {"", *(text for chat in chats for text in chat.preambles)}
    for chat, reply in [(each, reply) for each in chats for reply in each.incomplete]:
        if reply.error:
            code = "request_failed"
        elif reply.finish == "length":
            continue
        elif flaw := _flaw_in_calls(reply):
            code = flaw
        elif any(text.startswith(reply.content.strip()) for text in preambles):
            code = LOST
        else:
            continue
        yield Violation(code, _SUMMARIES[code], (described(reply),), chat.command, of=sent(chats), kind="tool_chats")


def in_doubt(chats: Sequence[ToolChat]) -> list[Violation]:
    """All but a call that went wrong just once, which no sample of the baseline could tell from the model's doing."""
    found = list(faults(chats))
    return found if len(found) > 1 else [each for each in found if each.code == "request_failed"]


def against_baseline(ours: Sequence[ToolChat], theirs: Sequence[ToolChat]) -> Faults:
    if doubted := in_doubt(ours):
        return Faults(attribute(doubted, faults(theirs)))
    once = (f"{each.summary}, in 1 of {each.of:,}; raise tool_chats to see whether it recurs" for each in faults(ours))
    return Faults(warnings=[warning("lone_lost_call", summary, of=sent(ours)) for summary in once])
