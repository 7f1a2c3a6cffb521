"""Turns the violations that a check saw in single replies into findings, and decides which the baseline excuses."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from specconform._evidence.batches import BatchReply, RequestBatch
from specconform._evidence.chat import ChatReply, ChatRequest
from specconform._evidence.traffic import SpecDecodeCounts
from specconform._evidence.verdict import Arm, Example, Finding, Metrics
from specconform._matrix import codes
from specconform.checks._shared.judgement import Judgement, draft_metrics, shortened, unproven, warning
from specconform.checks._shared.statistics import clearly_more

# The codes with which `identity` reports a chat route that is out of order.
CHAT_FAILURES = ("chat_failed.error", "chat_failed.refused")

_TEXT_SHOWN = 300
_NAMES_A_GRAMMAR = re.compile(r"grammar|schema|structured|constrain|guided|response_format|tool_choice", re.IGNORECASE)


@dataclass(frozen=True)
class Violation:
    code: str
    summary: str
    lines: tuple[str, ...] = ()  # that show it
    command: str = ""
    count: int = 1
    of: int = 1  # the requests, outputs or values that could have shown a violation with this code
    kind: str = ""  # its word in the metrics `faults` and `engine_faults`
    scope: object = None  # the baseline's violations excuse only those with the same code and scope
    in_baseline: bool = False
    example: Example | None = None  # for a bug report, where the check knows more than `lines` and `command` say

    def finding(self) -> Finding:
        arm: Arm = "both" if self.in_baseline else "speculative"
        count, of = self.count, max(self.of, self.count)
        return Finding(code=self.code, summary=self.summary, count=count, of=of, arm=arm, example=self.example)


def _smallest_example(alike: Iterable[Violation]) -> Example:
    """By order of magnitude only: among requests of about one size, the check's own order counts."""

    def size(example: Example) -> float:
        length = len(example.asked.prompt) if example.asked else example.command.count(",")
        return length.bit_length() if example.asked or example.command else math.inf

    examples = (each.example or Example(summary=each.summary, lines=each.lines, command=each.command) for each in alike)
    return min(examples, key=size)


def baseline_excuses(count: int, of: int, baseline_count: int, baseline_of: int) -> bool:
    """The one rule: a fault is the engine's own if the baseline has it too, and not clearly less often."""
    return baseline_count > 0 and not clearly_more(count, of, baseline_count, baseline_of)


def attribute(ours: Iterable[Violation], theirs: Iterable[Violation]) -> list[Violation]:
    """Marks those of `ours` that the baseline's violations excuse."""
    ours = list(ours)
    own, baselines = _tally(ours), _tally(theirs)
    excused = {key for key in own.keys() & baselines.keys() if baseline_excuses(*own[key], *baselines[key])}
    return [replace(each, in_baseline=(each.code, each.scope) in excused) for each in ours]


def _tally(violations: Iterable[Violation]) -> dict[tuple[str, object], tuple[int, int]]:
    tally: dict[tuple[str, object], tuple[int, int]] = {}
    for violation in violations:
        count, _ = tally.get(key := (violation.code, violation.scope), (0, 0))
        tally[key] = count + violation.count, violation.of
    return tally


def decide(
    ranked: Sequence[str], found: Sequence[Violation], passed: str, metrics: Metrics, detects: str, unclear: str | None
) -> Judgement:
    """The first violation with each code stands for the others. With a reason in `unclear`, there is no pass."""
    merged: dict[tuple[str, bool], Violation] = {}
    for violation in found:
        first = merged.setdefault(key := (violation.code, violation.in_baseline), replace(violation, count=0))
        merged[key] = replace(first, count=first.count + violation.count)
    for key, first in merged.items():
        merged[key] = replace(first, example=_smallest_example(v for v in found if (v.code, v.in_baseline) == key))
    shown = sorted(
        merged.values(),
        key=lambda violation: (not violation.finding().is_red, codes.place_among(ranked, violation.code)),
    )
    findings, details = tuple(violation.finding() for violation in shown), "\n\n".join(map(_show, shown))
    if red := [finding.summary for finding in findings if finding.is_red]:
        return Judgement("fail", "; ".join(red), metrics, details, findings, unclear=unclear)
    if unclear:
        return Judgement("inconclusive", unclear, metrics, details, findings)
    return Judgement("pass", passed, metrics, details, findings, detection_limit=detects)


def conclude(
    ranked: Sequence[str],
    violations: Sequence[Violation],
    drafts: SpecDecodeCounts | None,
    passed: str,
    metrics: Metrics,
    detects: str,
    *,
    left_out: Sequence[str] = (),
    unclear: str | None = None,
    warnings: Iterable[Finding] = (),
) -> Judgement:
    """Like `decide`, for a check that can pass only if some draft tokens were accepted."""
    metrics = metrics | draft_metrics(drafts)
    for name, in_baseline in ("faults", False), ("engine_faults", True):
        metrics[name] = " ".join(dict.fromkeys(each.kind for each in violations if each.in_baseline == in_baseline))
    aside = f"; left out: {'; '.join(left_out)}" if left_out else ""
    unclear = reason + aside if (reason := unproven(drafts)) else unclear
    judgement = decide(ranked, violations, passed + aside, metrics, detects, unclear)
    return replace(judgement, warnings=tuple(warnings), left_out=tuple(left_out))


def drafted(answers: Iterable[ChatReply]) -> SpecDecodeCounts | None:
    """A lower bound on the draft counts: some engines count only in a non-streaming reply."""
    counted = [answer.drafts for answer in answers if answer.drafts]
    return sum(counted, SpecDecodeCounts()) if counted else None


def refused_setting(question: ChatRequest, answer: ChatReply) -> Finding | None:
    """The warning, if the server refuses by name the setting that needs a grammar. Any other refusal is a failure."""
    setting = next((key for key in ("response_format", "tool_choice") if key in question.body), None)
    if setting and answer.refused and _NAMES_A_GRAMMAR.search(answer.error or ""):
        return warning(
            f"refused.{setting}", f"{setting} is a setting that the server refuses while it speculates: {answer.error}"
        )
    return None


def described(answer: ChatReply) -> str:
    parts = [f"reasoning {quoted(answer.reasoning)}"] if answer.reasoning else []
    parts += [f"content {quoted(answer.content)}"] if answer.content or not answer.tool_calls else []
    parts += [f"a call of {call.name!r} with {quoted(call.arguments)}" for call in answer.tool_calls]
    return answer.error or ", ".join([*parts, f"finish reason {answer.finish}", f"usage {answer.count}"])


def quoted(text: str) -> str:
    half = _TEXT_SHOWN // 2
    return repr(text) if len(text) <= _TEXT_SHOWN else f"{text[:half]!r} [...] {text[-half:]!r}"


def _show(violation: Violation) -> str:
    heading = f"{violation.code}{' (without speculation too)' if violation.in_baseline else ''}: {violation.summary}"
    return "\n  ".join(filter(None, [heading, *violation.lines, shortened(violation.command)]))


def kind_text(stored_kind: str) -> str:
    """How a message names a request batch's stored kind."""
    return "a logit_bias of -100" if stored_kind == "a ban" else stored_kind


def fault_word(stored_kind: str) -> str:
    """The word in the metric `faults` for a request batch's stored kind."""
    return re.sub(r"\W+", "_", stored_kind.removeprefix("a "))


def violation(code: str, kind: str, summary: str, answer: BatchReply, *lines: str, **fields: Any) -> Violation:
    shown = f"prompt {answer.asked.prompt_id}", *lines
    example = Example(summary=summary, lines=shown, command=answer.command, asked=answer.asked)
    return Violation(code, summary, shown, answer.command, kind=fault_word(kind), example=example, **fields)


def failed_requests(batches: Sequence[RequestBatch]) -> Iterator[Violation]:
    requests = sum(len(batch.answers) for batch in batches)
    for batch in batches:
        if (fault := batch.rejection) and fault.kind == "request":
            log = ("the end of the server's log:", *fault.log_tail.splitlines())
            summary, count = f"{kind_text(batch.kind)}: {fault.message}", max(1, len(batch.traffic.failed))
            kind = fault_word(f"failed {batch.kind}")
            yield Violation("request_failed", summary, log, fault.request, count, requests, kind, batch.kind)


def refusals(batches: Iterable[RequestBatch]) -> dict[str, str]:
    """The server's message for each kind of request that it refused. A refusal is no violation."""
    return {t.kind: t.rejection.message for t in batches if t.rejection and t.rejection.kind == "error"}
