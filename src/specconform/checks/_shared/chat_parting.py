"""Where a chat reply parts from the baseline's, and whether the baseline's logprobs show a near-tie there."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from specconform._evidence.chat import ChatReply
from specconform._evidence.scores import ChatExchange, ChatToken
from specconform.checks._shared.noise import Noise
from specconform.checks._shared.regrets import shared_prefix
from specconform.checks._shared.violations import described

Pair = tuple[ChatExchange, ChatExchange]  # the speculative server's, and the baseline's

# Two texts can part a little after their tokens do, since a longer token can start with the same letters.
_TOKENS_BACK = 3
_TAIL_CHARACTERS = 80
_LETTERS = re.compile(r"[A-Za-z]+")
_TAG = re.compile(r"<.*>|\[.*\]")  # a special token, which ends the reasoning or the reply
# What follows a token that has no text of its own: it is a part of a character, or the space before a digit.
_UNSPELLED = re.compile(r" ?[^\0-\x7f]| \d")


class Partings(NamedTuple):
    """The pairs that differ, by what the baseline's logprobs show where they part."""

    near_ties: list[Pair]
    wrong: list[Pair]
    unknown: list[Pair]  # the logprobs do not reach there


def partings(pairs: Iterable[Pair], tolerance: float, *, loses_tails: bool) -> Partings:
    found = Partings([], [], [])
    by_verdict = {True: found.near_ties, False: found.wrong, None: found.unknown}
    for ours, theirs in pairs:
        if _differ(ours.reply, theirs.reply, loses_tails=loses_tails):
            by_verdict[_is_a_near_tie(ours, theirs, tolerance)].append((ours, theirs))
    return found


def most_from_noise(noise: Noise | None) -> int:
    """The chats that may part at no near-tie."""
    return 2 if noise is None or (noise.measured and noise.chaotic) else 1


def side_by_side(ours: ChatReply, theirs: ChatReply) -> tuple[str, str]:
    return f"speculative: {described(ours)}", f"baseline:    {described(theirs)}"


def _shown(reply: ChatReply) -> str:
    """Parsers trim whitespace in their own ways. NUL ends the reasoning."""
    calls = (part for call in reply.tool_calls for part in (call.name, call.arguments))
    reasoning, content = reply.reasoning.strip(), " ".join((reply.content, *calls)).strip()
    return (f"{reasoning}\0{content}" if content else reasoning).rstrip("\ufffd")


def _differ(ours: ChatReply, theirs: ChatReply, *, loses_tails: bool) -> bool:
    one, other = (" ".join(_shown(reply).split()) for reply in (ours, theirs))
    shared = shared_prefix(one, other)
    # The last few tokens at the limit are for `stopping` to judge.
    few = loses_tails or (shared >= len(other) / 3 and abs(len(one) - len(other)) <= _TAIL_CHARACTERS)
    cut = ours.finish == theirs.finish == "length" and shared == min(len(one), len(other)) and few
    return one != other and not cut


def _is_a_near_tie(ours: ChatExchange, theirs: ChatExchange, tolerance: float) -> bool | None:
    """Whether the baseline nearly chose a token that leads to our text."""
    text, other = _shown(ours.reply), _shown(theirs.reply)
    parting, placed = shared_prefix(text, other), _placed(theirs.tokens, other)
    if not placed or placed[-1][1] < min(parting + 1, len(other)):
        return None
    starts = sorted({start for start, _, _ in placed if start <= parting})[-_TOKENS_BACK:]
    for start, end, token in (entry for entry in placed if entry[0] in starts):
        for rival in (rival for rival, regret in token.rivals if regret <= tolerance):
            if (reach := _reach_of_rival(rival, text, start)) is None:
                continue
            # Before the parting, a rival must reach past it, or split the last token: "brid|ges" for "bridge".
            splits = end == parting < len(text) and _LETTERS.fullmatch(text, reach - 1, parting + 1) and reach > start
            # At an edge, a parser may have trimmed what would show the flip.
            if max(reach, end, start + 1) > parting or splits or _is_edge(other, start):
                return True
    return False


def _placed(tokens: Sequence[ChatToken], text: str) -> list[tuple[int, int, ChatToken]]:
    """Where each token starts and ends in the text. A tag that a parser takes out has no width."""
    placed, at = [], 0
    for token in tokens:
        placed.append((at, end := _reach(token.text, text, at) or at, token))
        at = end
    return placed


def _is_edge(text: str, at: int) -> bool:
    return at in (0, len(text)) or text[at] == "\0"


def _reach(piece: str, text: str, at: int) -> int | None:
    """Where the piece ends, if the text has it there. Some tokenizers spell a lone token without its space."""
    if piece[:1].strip() and text.startswith(" ", at):
        at += 1
    for character in piece:
        if text.startswith(character, at):
            at += 1
        elif text.startswith(f"\0{character}", at):
            at += 2
        elif not (character.isspace() and _is_edge(text, at)):
            return None
    return at


def _reach_of_rival(rival: str, text: str, at: int) -> int | None:
    if not rival or "\ufffd" in rival:
        if unspelled := _UNSPELLED.match(text, at):
            return unspelled.end()
        return at if _is_edge(text, at) else None
    if _TAG.fullmatch(rival) and _is_edge(text, at):
        return at
    return _reach(rival, text, at)
