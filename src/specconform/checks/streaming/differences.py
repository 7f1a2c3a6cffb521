"""When a stream counts as different from the non-streaming reply, and in what.

A near-tie can flip between any two requests, whether or not they are streamed. So a difference counts only if every
stream differs from every non-streaming reply, round after round, while the non-streaming replies stay the same.
"""

import contextlib
import json
from typing import Literal

from specconform._evidence.chat import ChatReply
from specconform.checks._shared.regrets import shared_prefix
from specconform.checks._shared.violations import quoted
from specconform.checks.streaming.evidence import StreamPair

# A tie that falls each way half the time gets through this many less than once in 10,000.
ROUNDS = 8
_FORKED_CHARACTERS = 80  # more than a parser could mangle in one chunk

Differences = dict[str, str]  # by the part of the reply
Standing = Literal["equal", "unsteady", "open", "different"]


def standing(comparison: StreamPair) -> Standing:
    non_streaming, streamed = comparison.non_streaming, comparison.streamed
    if non_streaming[-1].error or streamed[-1].error:
        return "different"  # no choice of tokens explains that
    if any(not between(one, other) for one in non_streaming for other in streamed):
        return "equal"
    # The first may have missed the prefix cache, which the others hit.
    if any(between(one, non_streaming[-1]) for one in non_streaming[1:]):
        return "unsteady"
    return "different" if len(streamed) >= ROUNDS else "open"


def differences(comparison: StreamPair) -> Differences:
    return between(comparison.non_streaming[-1], comparison.streamed[-1])


def has_forked(comparison: StreamPair) -> bool:
    """Whether the model wrote two different texts, as after a near-tie. A parser loses or adds a part of one text."""
    non_streaming, streamed = comparison.non_streaming[-1], comparison.streamed[-1]
    if non_streaming.error or streamed.error:
        return False
    lost, added = _unshared(*((each.reasoning or each.content).strip() for each in (non_streaming, streamed)))
    shorter, longer = sorted((len(lost), len(added)))
    if non_streaming.count != streamed.count:
        return shorter > 0 or longer > _FORKED_CHARACTERS
    return shorter > _FORKED_CHARACTERS and "\ufffd" not in added


def between(non_streaming: ChatReply, streamed: ChatReply) -> Differences:
    if non_streaming.error or streamed.error:
        return {"failed": f"a request failed: {streamed.error or non_streaming.error}"}
    # What is lost at the token limit is for the stopping check to report.
    cut = non_streaming.finish == streamed.finish == "length"
    texts = {
        "content": (non_streaming.content, streamed.content),
        "reasoning": (non_streaming.reasoning, streamed.reasoning),
    }
    if not cut:
        texts["tool_calls"] = calls_of(non_streaming), calls_of(streamed)
    found = {part: change for part, pair in texts.items() if (change := _change(*pair, cut=cut))}
    found = {part: f"the streamed {part.replace('_', ' ')} {change}" for part, change in found.items()}
    if non_streaming.finish != streamed.finish:
        found["finish"] = f"the stream's finish reason is {streamed.finish}, not {non_streaming.finish}"
    if streamed.count is None and non_streaming.count is not None:
        found["usage"] = "the stream has no usage"
    elif (non_streaming.prompt_tokens, non_streaming.count) != (streamed.prompt_tokens, streamed.count):
        prompt = (streamed.prompt_tokens or 0) - (non_streaming.prompt_tokens or 0)
        output = (streamed.count or 0) - (non_streaming.count or 0)
        found["usage"] = f"the stream's usage is off by {output:+} output and {prompt:+} prompt tokens"
    return found


def calls_of(answer: ChatReply) -> str:
    lines = []
    for call in answer.tool_calls:
        arguments = call.arguments
        with contextlib.suppress(ValueError):  # a non-streaming reply's arguments are often written anew
            arguments = json.dumps(json.loads(arguments), ensure_ascii=False, sort_keys=True)
        lines.append(f"{call.name}({arguments})")
    return " ".join(lines)


def _change(non_streaming: str, streamed: str, *, cut: bool) -> str | None:
    # Parsers trim a non-streaming reply, and cannot trim a stream. A limit can fall inside a character.
    non_streaming, streamed = ((text.rstrip("\ufffd") if cut else text).strip() for text in (non_streaming, streamed))
    start = shared_prefix(non_streaming, streamed)
    if non_streaming == streamed or (cut and start == min(len(non_streaming), len(streamed))):
        return None
    lost, added = _unshared(non_streaming, streamed)
    if lost and added:
        return f"has {quoted(added)} in place of {quoted(lost)}"
    return f"lacks {quoted(lost)}" if lost else f"adds {quoted(added)}"


def _unshared(one: str, other: str) -> tuple[str, str]:
    """What is left of each without the start and the end that they share."""
    start = shared_prefix(one, other)
    one, other = one[start:], other[start:]
    end = shared_prefix(one[::-1], other[::-1])
    return one[: len(one) - end], other[: len(other) - end]
