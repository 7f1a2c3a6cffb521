"""The chunks of a stream, joined, equal the whole reply.

A near-tie can flip between any two requests, but it cannot know which of them is streamed. So a difference counts only
if it parts every streamed reply from every whole one, round after round, while the whole ones stay the same.
"""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from specconform._base.wording import plural
from specconform._checks.flaws import Flaw, conclude, described, drafted, quoted
from specconform._checks.judgement import Judgement, cut_short, no_baseline
from specconform._checks.statistics import rarest
from specconform._evidence.chat import Answer
from specconform._evidence.run import Arms
from specconform._evidence.streaming import Comparison, Comparisons
from specconform._evidence.verdict import Figures

# A tie that falls each way half the time gets through this many less than once in 10,000.
ROUNDS = 8
_CODES = {"failed": "request_failed", "finish": "stream_mismatch.finish_reason"}

Differences = dict[str, str]  # by the part of the reply
Standing = Literal["equal", "unsteady", "open", "different"]


def chunks_make_the_whole(arms: Arms[Comparisons, Comparisons]) -> Judgement:
    made, repeated = arms.speculative.whole, arms.baseline.whole
    if made is None:
        return cut_short(arms.speculative)
    standings = [standing(comparison) for comparison in made.comparisons]
    flaws: list[Flaw] = []
    for comparison in (each for each in made.comparisons if standing(each) == "different"):
        if repeated is None:
            return no_baseline(arms.baseline)
        flaws += _flaws(comparison, next(each for each in repeated.comparisons if each.question == comparison.question))
    left_out = [*made.left_out, *_never_seen(made)]
    if not standings:
        return Judgement("unsupported", f"nothing could be streamed; left out: {'; '.join(made.left_out)}")
    if unsteady := standings.count("unsteady"):
        if unsteady == len(standings):
            return Judgement("inconclusive", "whole replies differ from one another, so no stream can be held to one")
        left_out.append(f"{plural(unsteady, 'request')} whose whole replies differ from one another")
    drafts = drafted(answer for each in made.comparisons for answer in (*each.whole, *each.streamed))
    passed = f"{standings.count('equal')} of {plural(len(standings), 'stream')} equal their whole replies"
    figures: Figures = {"requests": len(standings), "equal": standings.count("equal")}
    flaws = [replace(flaw, of=len(standings)) for flaw in flaws]
    smallest = f"a fault in {rarest(standings.count('equal'))} streams"
    return conclude("streaming", flaws, drafts, passed, figures, smallest, left_out=left_out)


def standing(comparison: Comparison) -> Standing:
    whole, streamed = comparison.whole, comparison.streamed
    if whole[-1].error or streamed[-1].error:
        return "different"  # no choice of tokens explains that
    if any(not _between(one, other) for one in whole for other in streamed):
        return "equal"
    # The first may have missed the prefix cache, which the others hit.
    if any(_between(one, whole[-1]) for one in whole[1:]):
        return "unsteady"
    return "different" if len(streamed) >= ROUNDS else "open"


def differences(comparison: Comparison) -> Differences:
    return _between(comparison.whole[-1], comparison.streamed[-1])


def _between(whole: Answer, streamed: Answer) -> Differences:
    if whole.error or streamed.error:
        return {"failed": f"a request failed: {streamed.error or whole.error}"}
    # What is lost at the token limit is for the stopping check to report.
    cut = whole.finish == streamed.finish == "length"
    texts = {"content": (whole.content, streamed.content), "reasoning": (whole.reasoning, streamed.reasoning)}
    if not cut:
        texts["tool_calls"] = _calls(whole), _calls(streamed)
    found = {part: change for part, pair in texts.items() if (change := _change(*pair, cut=cut))}
    found = {part: f"the streamed {part.replace('_', ' ')} {change}" for part, change in found.items()}
    if whole.finish != streamed.finish:
        found["finish"] = f"the stream's finish reason is {streamed.finish}, not {whole.finish}"
    if streamed.count is None and whole.count is not None:
        found["usage"] = "the stream has no usage"
    elif (whole.prompt_tokens, whole.count) != (streamed.prompt_tokens, streamed.count):
        prompt = (streamed.prompt_tokens or 0) - (whole.prompt_tokens or 0)
        output = (streamed.count or 0) - (whole.count or 0)
        found["usage"] = f"the stream's usage is off by {output:+} output and {prompt:+} prompt tokens"
    return found


def _calls(answer: Answer) -> str:
    lines = []
    for call in answer.tool_calls:
        arguments = call.arguments
        with contextlib.suppress(ValueError):  # a whole reply's arguments are often written anew
            arguments = json.dumps(json.loads(arguments), ensure_ascii=False, sort_keys=True)
        lines.append(f"{call.name}({arguments})")
    return " ".join(lines)


def _change(whole: str, streamed: str, *, cut: bool) -> str | None:
    # Parsers trim a whole reply, and cannot trim a stream. A limit can fall inside a character.
    whole, streamed = ((text.rstrip("\ufffd") if cut else text).strip() for text in (whole, streamed))
    start = next((n for n, (a, b) in enumerate(zip(whole, streamed, strict=False)) if a != b), None)
    if whole == streamed or (cut and start is None):
        return None
    lost, added = (text[min(len(whole), len(streamed)) if start is None else start :] for text in (whole, streamed))
    while lost and added and lost[-1] == added[-1]:
        lost, added = lost[:-1], added[:-1]
    if lost and added:
        return f"has {quoted(added)} in place of {quoted(lost)}"
    return f"lacks {quoted(lost)}" if lost else f"adds {quoted(added)}"


def _flaws(comparison: Comparison, plain: Comparison) -> Iterator[Flaw]:
    baselines = {} if standing(plain) in ("equal", "unsteady") else differences(plain)
    same_reply = not _between(comparison.whole[-1], plain.whole[-1])
    replies = (f"whole:    {described(comparison.whole[-1])}", f"streamed: {described(comparison.streamed[-1])}")
    for part, what in differences(comparison).items():
        own = part in baselines and (baselines[part] == what or not same_reply or part == "failed")
        code = _CODES.get(part, f"stream_mismatch.{part}")
        yield Flaw(code, what, replies, comparison.command, kind=part, in_baseline=own)


def _never_seen(made: Comparisons) -> Iterator[str]:
    answers = [each.whole[-1] for each in made.comparisons]
    if all((answer.content + answer.reasoning + _calls(answer)).isascii() for answer in answers):
        yield "multi-byte characters, as the model wrote none"
    if not any(answer.reasoning for answer in answers):
        yield "reasoning, as no reply had any apart from its content"
    elif not any(answer.reasoning and answer.finish != "length" for answer in answers):
        yield "the end of reasoning, which no reply reached"
