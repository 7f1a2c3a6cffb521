"""What a chat template makes of the user's messages."""

import re
from collections.abc import Iterator, Sequence

from specconform._checks.flaws import Flaw, quoted
from specconform._checks.regrets import shared_prefix
from specconform._evidence.probes import Conversations, IdentityPrompt
from specconform._evidence.verdict import TEMPLATE_DROPS_INPUT

# The stored names of the sample conversations. The last three each differ from PLAIN in one word.
PLAIN, WITH_SYSTEM = "plain", "system"
VARIANTS = {
    "first_turn": "the user's first message",
    "last_turn_start": "the start of the user's last message",
    "last_turn_end": "the end of the user's last message",
}

_SHOWN = 120
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_WEEKDAY = r"(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?"
_DATES = (
    r"\d{4}[-/.年]\d{1,2}[-/.月]\d{1,2}日?",
    r"\d{1,2}[-/.]\d{1,2}[-/.]\d{4}",
    rf"{_DAY}[ -]{_MONTH},?[ -]\d{{4}}",
    rf"{_MONTH} {_DAY},? \d{{4}}",
)
_TIME = r"[ T,]+(?:at )?\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?"
_DATE = re.compile(rf"(?:{_WEEKDAY},? )?(?:{'|'.join(_DATES)})(?:,? \(?{_WEEKDAY}\b)?(?:{_TIME})?", re.IGNORECASE)


def dropped_input(ours: Conversations, baselines: Conversations) -> Iterator[Flaw]:
    if lost := _lost(ours):
        summary = f"the chat template drops {VARIANTS[lost[0]]}: the model gets the same tokens whatever it says"
        lines = f"messages: {quoted(ours[PLAIN].text)}", f"rendered: {quoted(ours[PLAIN].rendered or '')}"
        both = bool(_lost(baselines))
        yield Flaw(TEMPLATE_DROPS_INPUT, summary, lines, count=len(lost), of=len(VARIANTS), in_baseline=both)


def _lost(conversations: Conversations) -> list[str]:
    if (plain := conversations.get(PLAIN)) is None:
        return []
    return [name for name in VARIANTS if name in conversations and is_same(conversations[name], plain)]


def is_same(one: IdentityPrompt, other: IdentityPrompt) -> bool:
    """Whether the model gets the same prompt, but for the date that some templates put in."""
    if one.tokens == other.tokens:
        return True
    if one.rendered is None or other.rendered is None or one.rendered == other.rendered:
        return False
    return _DATE.sub("DATE", one.rendered) == _DATE.sub("DATE", other.rendered)


def difference(first: str, one: IdentityPrompt, second: str, other: IdentityPrompt) -> list[str]:
    """Two lines that show where two renderings part."""
    sides: Sequence[Sequence[object]] = one.tokens, other.tokens
    if one.rendered is not None and other.rendered is not None and one.rendered != other.rendered:
        sides = one.rendered, other.rendered
    start = max(0, shared_prefix(*sides) - _SHOWN // 3)
    return [f"{title}: {side[start : start + _SHOWN]!r}" for title, side in zip((first, second), sides, strict=True)]
