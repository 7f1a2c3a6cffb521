"""Where a chat reply parts from the baseline's, and whether the baseline's logprobs show a near-tie there."""

import re
from collections.abc import Iterable, Iterator, Sequence

from specconform._evidence.chat import ChatReply
from specconform._evidence.scores import ChatExchange, ChatToken
from specconform.checks._shared.noise import Noise
from specconform.checks._shared.regrets import shared_prefix
from specconform.checks._shared.violations import described

Pair = tuple[ChatExchange, ChatExchange]  # the speculative server's, and the baseline's

# Two texts can part a little after their tokens do, since there are several ways to spell the same words.
_TOKENS_BACK = 3
_TAIL_CHARACTERS = 80
_MARKER = re.compile(r"<.*>|\[.*\]|.*\ufffd.*")  # a special token or a part of a character, which no text shows


def near_ties(pairs: Iterable[Pair], tolerance: float, *, loses_tails: bool) -> Iterator[tuple[Pair, bool | None]]:
    """The pairs that differ, each with whether a near-tie explains that. None if the logprobs do not reach there."""
    for ours, theirs in pairs:
        if (parting := _parting(ours.reply, theirs.reply, loses_tails=loses_tails)) is not None:
            yield (ours, theirs), _is_a_near_tie(ours, theirs, parting, tolerance)


def most_from_noise(noise: Noise | None) -> int:
    """The chats that may part at no near-tie."""
    return 2 if noise is None or (noise.measured and noise.chaotic) else 1


def side_by_side(ours: ChatReply, theirs: ChatReply) -> tuple[str, str]:
    return f"speculative: {described(ours)}", f"baseline:    {described(theirs)}"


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
    """Whether the baseline nearly chose a token that leads to our text."""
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
