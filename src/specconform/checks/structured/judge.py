"""A reply that was given a schema follows it, whatever the drafts propose.

Each reply is judged by itself, so nothing depends on which of the allowed tokens the model picked.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import pydantic_core

from specconform._base.wording import plural
from specconform._evidence.run import Arms
from specconform._evidence.verdict import Finding, Metrics
from specconform._matrix.codes import with_triggers
from specconform.checks._shared.judgement import Judgement, cut_short, no_baseline
from specconform.checks._shared.statistics import detectable_rate
from specconform.checks._shared.violations import Violation, attribute, conclude, described, drafted, refused_setting
from specconform.checks.structured.evidence import Document, Documents

CODES = (
    "invalid_json",
    *with_triggers("invalid_json", "after_reasoning", "tool_call"),
    "schema_violation",
    *with_triggers("schema_violation", "after_reasoning", "tool_call"),
    "missing_tool_call",
    "empty_tool_call",
    "never_ends",
)
Faults = dict[tuple[str, str], str]  # what is wrong, by kind and by the rule that it breaks

_MET_LATER = ("required", "minItems")  # rules that the start of a document cannot break
FEWEST_UNFINISHED = 3
_CODE_BY_KIND = {
    "not_json": "invalid_json",
    "against_schema": "schema_violation",
    "no_call": "missing_tool_call",
    "empty_call": "empty_tool_call",
    "never_ends": "never_ends",
    "failed": "request_failed",
}


def follows_the_schema(arms: Arms[Documents, Documents]) -> Judgement:
    written, repeated = arms.speculative.complete, arms.baseline.complete
    if written is None:
        return cut_short(arms.speculative)
    if not written.documents:
        return Judgement("unsupported", "schemas and tools go through the chat route, and the model has chat = false")
    violations: list[Violation] = []
    left_out: list[str] = []
    judged: list[Document] = []
    warnings: list[Finding] = []
    baselines = by_topic(repeated.documents) if repeated else {}
    for topic, documents in by_topic(written.documents).items():
        if is_in_doubt(documents) or (topic in baselines and not all(map(is_sound, documents))):
            if repeated is None:
                return no_baseline(arms.baseline)
            baseline = baselines[topic]
            refusal = _refusal(documents, baseline)
            if lack := refusal.summary if refusal else _lack(documents, baseline):
                left_out.append(f"{topic} ({lack})")
                warnings += [refusal] if refusal else []
                continue
            violations += _violations(documents, baseline)
        judged += documents
    if not judged:
        summary = f"left out: {'; '.join(left_out)}"
        return Judgement("unsupported", summary, warnings=tuple(warnings), left_out=tuple(left_out))
    sound = sum(map(is_sound, judged))
    if not sound and all(violation.in_baseline for violation in violations):
        return Judgement("inconclusive", "no reply came to its end within the token limit; raise the context")
    passed = f"{sound} of {plural(len(judged), 'document')} are complete and valid"
    drafts = drafted(document.answer for document in judged)
    metrics: Metrics = {"requests": len(judged), "valid": sound}
    violations = [replace(violation, of=len(judged)) for violation in violations]
    smallest = f"a fault in {detectable_rate(sound)} documents"
    return conclude(CODES, violations, drafts, passed, metrics, smallest, left_out=left_out, warnings=warnings)


def by_topic(documents: Sequence[Document]) -> dict[str, list[Document]]:
    topics: dict[str, list[Document]] = {}
    for document in documents:
        topics.setdefault(document.question.topic, []).append(document)
    return topics


def is_sound(document: Document) -> bool:
    return document.answer.finish != "length" and not _faults(document)


def is_in_doubt(documents: Sequence[Document]) -> bool:
    """Whether the baseline must repeat the topic. Not for a reply that runs to the limit beside sound ones."""
    return any(map(_faults, documents)) or not any(map(is_sound, documents))


def _refusal(documents: Sequence[Document], baseline: Sequence[Document]) -> Finding | None:
    refusals = [refused_setting(each.question, each.answer) for each in documents]
    return refusals[0] if all(refusals) and not all(each.answer.error for each in baseline) else None


def _lack(documents: Sequence[Document], baseline: Sequence[Document]) -> str | None:
    """Why this server or model cannot be held to the topic at all, if so."""
    if all(document.answer.error for document in (*documents, *baseline)):
        return f"neither arm serves it: {documents[0].answer.error}"
    if any(map(is_sound, baseline)) or not all(violation.in_baseline for violation in _violations(documents, baseline)):
        return None
    reason = next(iter(_faults(baseline[0]).values()), "the reply runs to the token limit")
    return f"the baseline cannot do it either: {reason}"


def _violations(documents: Sequence[Document], baseline: Sequence[Document]) -> Iterator[Violation]:
    # A rule that the baseline breaks as often is one that the engine does not enforce.
    def broken_rules(arm: Sequence[Document]) -> Iterator[Violation]:
        for each in arm:
            for (kind, rule), what in _faults(each).items():
                yield replace(_violation(kind, what, each), of=len(arm), scope=rule)

    yield from attribute(broken_rules(documents), broken_rules(baseline))
    endless = all(document.answer.finish == "length" for document in documents)
    if endless and len(documents) >= FEWEST_UNFINISHED and all(map(is_sound, baseline)):
        summary = "every reply runs to the token limit, and none of the baseline's"
        found = _violation("never_ends", summary, documents[0])
        yield replace(found, count=len(documents))


def _violation(kind: str, what: str, document: Document) -> Violation:
    place = "sent alone" if document.concurrency == 1 else f"sent in a batch of {document.concurrency}"
    code = _CODE_BY_KIND[kind]
    if kind in ("not_json", "against_schema"):
        after_reasoning = ".after_reasoning" if document.answer.reasoning else ""
        code += ".tool_call" if "tools" in document.question.body else after_reasoning
    return Violation(code, what, (f"{place}: {described(document.answer)}",), document.command, kind=kind)


def _faults(document: Document) -> Faults:
    body, answer = document.question.body, document.answer
    # What is lost at the token limit is for the stopping check to report.
    cut = answer.finish == "length"
    if answer.error:
        return {("failed", ""): f"a request failed: {answer.error}"}
    if "tools" not in body:
        return _against(body["response_format"]["json_schema"]["schema"], answer.content, "the reply", cut)
    tool = body["tools"][0]["function"]
    if not answer.tool_calls:
        return {} if cut else {("no_call", ""): "a tool call was required, and none came"}
    faults: Faults = {}
    for call in answer.tool_calls:
        if call.name == tool["name"] and call.arguments.strip() not in ("", "{}"):
            faults |= _against(tool["parameters"], call.arguments, "a tool call", cut)
        elif not cut:
            faults["empty_call", ""] = f"a tool call has no arguments, or the wrong name: {call.name!r}"
    return faults


def _against(schema: dict[str, Any], text: str, subject: str, cut: bool) -> Faults:
    import jsonschema

    if cut and not text.strip():
        return {}
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        value = _start_of(text) if cut and error.msg != "Extra data" else None
        if value is None:
            return {("not_json", error.msg): f"{subject} is not JSON: {error.msg} at character {error.pos + 1}"}
    return {
        ("against_schema", str(error.validator)): f"{subject} breaks its schema: {error.message}"
        for error in jsonschema.Draft202012Validator(schema).iter_errors(value)
        if not (cut and error.validator in _MET_LATER)
    }


def _start_of(text: str) -> Any:
    """As much of the value as there is, or None if no JSON begins like this."""
    try:
        return pydantic_core.from_json(text, allow_partial=True)
    except ValueError:
        return None
