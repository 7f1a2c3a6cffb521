"""The chunks of a stream, joined, equal the non-streaming reply.

A near-tie can flip between any two requests, whether or not they are streamed. So a difference counts only if every
stream differs from every non-streaming reply, round after round, while the non-streaming replies stay the same.
"""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from specconform._base.wording import plural
from specconform._evidence.chat import ChatReply
from specconform._evidence.run import Arms
from specconform._evidence.verdict import Metrics
from specconform._matrix.codes import with_triggers
from specconform.checks._shared.judgement import Judgement, cut_short, no_baseline
from specconform.checks._shared.regrets import shared_prefix
from specconform.checks._shared.statistics import detectable_rate
from specconform.checks._shared.violations import Violation, conclude, described, drafted, quoted
from specconform.checks.streaming.evidence import StreamPair, StreamPairs

CODES = with_triggers("stream_mismatch", "content", "tool_calls", "reasoning", "finish_reason", "usage")

# A tie that falls each way half the time gets through this many less than once in 10,000.
ROUNDS = 8
_CODE_BY_KIND = {"failed": "request_failed", "finish": "stream_mismatch.finish_reason"}

Differences = dict[str, str]  # by the part of the reply
Standing = Literal["equal", "unsteady", "open", "different"]


def equals_non_streaming(arms: Arms[StreamPairs, StreamPairs]) -> Judgement:
    made, repeated = arms.speculative.complete, arms.baseline.complete
    if made is None:
        return cut_short(arms.speculative)
    standings = [standing(comparison) for comparison in made.comparisons]
    violations: list[Violation] = []
    for comparison in (each for each in made.comparisons if standing(each) == "different"):
        if repeated is None:
            return no_baseline(arms.baseline)
        baseline = next(each for each in repeated.comparisons if each.question == comparison.question)
        violations += _violations(comparison, baseline)
    left_out = [*made.left_out, *_never_seen(made)]
    if not standings:
        return Judgement("unsupported", f"nothing could be streamed; left out: {'; '.join(made.left_out)}")
    if unsteady := standings.count("unsteady"):
        if unsteady == len(standings):
            return Judgement("inconclusive", "non-streaming replies differ from one another, so none is a reference")
        left_out.append(f"{plural(unsteady, 'request')} whose non-streaming replies differ from one another")
    drafts = drafted(answer for each in made.comparisons for answer in (*each.non_streaming, *each.streamed))
    passed = f"{standings.count('equal')} of {plural(len(standings), 'stream')} equal their non-streaming replies"
    metrics: Metrics = {"requests": len(standings), "equal": standings.count("equal")}
    violations = [replace(violation, of=len(standings)) for violation in violations]
    smallest = f"a fault in {detectable_rate(standings.count('equal'))} streams"
    return conclude(CODES, violations, drafts, passed, metrics, smallest, left_out=left_out)


def standing(comparison: StreamPair) -> Standing:
    non_streaming, streamed = comparison.non_streaming, comparison.streamed
    if non_streaming[-1].error or streamed[-1].error:
        return "different"  # no choice of tokens explains that
    if any(not _between(one, other) for one in non_streaming for other in streamed):
        return "equal"
    # The first may have missed the prefix cache, which the others hit.
    if any(_between(one, non_streaming[-1]) for one in non_streaming[1:]):
        return "unsteady"
    return "different" if len(streamed) >= ROUNDS else "open"


def differences(comparison: StreamPair) -> Differences:
    return _between(comparison.non_streaming[-1], comparison.streamed[-1])


def _between(non_streaming: ChatReply, streamed: ChatReply) -> Differences:
    if non_streaming.error or streamed.error:
        return {"failed": f"a request failed: {streamed.error or non_streaming.error}"}
    # What is lost at the token limit is for the stopping check to report.
    cut = non_streaming.finish == streamed.finish == "length"
    texts = {
        "content": (non_streaming.content, streamed.content),
        "reasoning": (non_streaming.reasoning, streamed.reasoning),
    }
    if not cut:
        texts["tool_calls"] = _calls(non_streaming), _calls(streamed)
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


def _calls(answer: ChatReply) -> str:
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
    lost, added = non_streaming[start:], streamed[start:]
    while lost and added and lost[-1] == added[-1]:
        lost, added = lost[:-1], added[:-1]
    if lost and added:
        return f"has {quoted(added)} in place of {quoted(lost)}"
    return f"lacks {quoted(lost)}" if lost else f"adds {quoted(added)}"


def _violations(comparison: StreamPair, baseline: StreamPair) -> Iterator[Violation]:
    baselines = {} if standing(baseline) in ("equal", "unsteady") else differences(baseline)
    same_reply = not _between(comparison.non_streaming[-1], baseline.non_streaming[-1])
    non_streaming, streamed = described(comparison.non_streaming[-1]), described(comparison.streamed[-1])
    replies = f"non-streaming: {non_streaming}", f"streamed:      {streamed}"
    for part, what in differences(comparison).items():
        own = part in baselines and (baselines[part] == what or not same_reply or part == "failed")
        code = _CODE_BY_KIND.get(part, f"stream_mismatch.{part}")
        yield Violation(code, what, replies, comparison.command, kind=part, in_baseline=own)


def _never_seen(made: StreamPairs) -> Iterator[str]:
    answers = [each.non_streaming[-1] for each in made.comparisons]
    if all((answer.content + answer.reasoning + _calls(answer)).isascii() for answer in answers):
        yield "multi-byte characters, as the model wrote none"
    if not any(answer.reasoning for answer in answers):
        yield "reasoning, as no reply had any apart from its content"
    elif not any(answer.reasoning and answer.finish != "length" for answer in answers):
        yield "the end of reasoning, which no reply reached"
