"""What a chat template makes of the user's messages."""

import re
from collections.abc import Iterator, Sequence

from specconform._evidence.scores import Conversations, RenderedPrompt
from specconform._evidence.verdict import TEMPLATE_DROPS_INPUT
from specconform.checks._shared.regrets import shared_prefix
from specconform.checks._shared.violations import Violation, quoted

# The stored names of the sample conversations.
BASIC, WITH_SYSTEM, LONG = "plain", "system", "long"
# Each of these differs in one word from one of those.
VARIANTS = {
    "first_turn": (BASIC, "the user's first message"),
    "last_turn_start": (BASIC, "the start of the user's last message"),
    "last_turn_end": (BASIC, "the end of the user's last message"),
    "system_first_turn": (WITH_SYSTEM, "the user's first message after a system message"),
    "system_last_turn": (WITH_SYSTEM, "the user's last message after a system message"),
    "long_start": (LONG, "the start of a long message"),
    "long_middle": (LONG, "the middle of a long message"),
    "long_end": (LONG, "the end of a long message"),
}

DIFFERS = "different_template"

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


def dropped_input(ours: Conversations, baselines: Conversations) -> Iterator[Violation]:
    if lost := _lost(ours):
        sample, what = VARIANTS[lost[0]]
        summary = f"the chat template drops {what}: the model gets the same tokens whatever it says"
        lines = f"messages: {quoted(ours[sample].text)}", f"rendered: {quoted(ours[sample].rendered or '')}"
        both = bool(_lost(baselines))
        yield Violation(TEMPLATE_DROPS_INPUT, summary, lines, count=len(lost), of=len(VARIANTS), in_baseline=both)


def differs_from_baseline(ours: Conversations, baselines: Conversations) -> Iterator[Violation]:
    shared = [name for name in ours if name in baselines]
    if differing := [name for name in shared if not is_same(ours[name], baselines[name])]:
        summary = "the speculative server's chat template renders the same messages differently from the baseline's"
        lines = difference("baseline", baselines[differing[0]], "speculative", ours[differing[0]])
        yield Violation(DIFFERS, summary, tuple(lines), count=len(differing), of=len(shared))


def shows_another_date(ours: Conversations, baselines: Conversations) -> bool:
    return any(each.tokens != baselines[name].tokens for name, each in ours.items() if name in baselines)


def _lost(conversations: Conversations) -> list[str]:
    pairs = ((name, conversations.get(name), conversations.get(sample)) for name, (sample, _) in VARIANTS.items())
    return [name for name, variant, sample in pairs if variant and sample and is_same(variant, sample)]


def is_same(one: RenderedPrompt, other: RenderedPrompt) -> bool:
    """Whether the model gets the same prompt, apart from the date that some templates put in."""
    if one.tokens == other.tokens:
        return True
    if one.rendered is None or other.rendered is None or one.rendered == other.rendered:
        return False
    return _DATE.sub("DATE", one.rendered) == _DATE.sub("DATE", other.rendered)


def difference(first: str, one: RenderedPrompt, second: str, other: RenderedPrompt) -> list[str]:
    """Two lines that show where two renderings part."""
    sides: Sequence[Sequence[object]] = one.tokens, other.tokens
    if one.rendered is not None and other.rendered is not None and one.rendered != other.rendered:
        sides = one.rendered, other.rendered
    start = max(0, shared_prefix(*sides) - _SHOWN // 3)
    return [f"{title}: {side[start : start + _SHOWN]!r}" for title, side in zip((first, second), sides, strict=True)]
