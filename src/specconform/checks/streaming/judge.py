"""The chunks of a stream, joined, equal the non-streaming reply, on every route and input that the baseline serves."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from specconform._base.wording import plural
from specconform._evidence.chat import ChatRequest
from specconform._evidence.run import Arms
from specconform._evidence.verdict import Arm, Finding, Metrics
from specconform._matrix.codes import with_triggers
from specconform.checks._shared.judgement import Judgement, cut_short, no_baseline
from specconform.checks._shared.noise import widest
from specconform.checks._shared.statistics import detectable_rate
from specconform.checks._shared.violations import Violation, attribute, conclude, described, drafted, refused_setting
from specconform.checks.streaming import drift, inputs, topics
from specconform.checks.streaming.differences import between, calls_of, differences, has_forked, standing
from specconform.checks.streaming.evidence import Answered, StreamPair, StreamPairs

CODES = (
    *with_triggers("request_failed", *topics.TRIGGERS),
    *with_triggers("wrong_reply", *topics.TRIGGERS),
    *with_triggers("ignored_input", *topics.INPUT_TRIGGERS),
    *with_triggers("stream_mismatch", "content", "tool_calls", "reasoning", "finish_reason", "usage"),
    *with_triggers("stream_mismatch", *topics.TRIGGERS),
)

_CODE_BY_KIND = {"failed": "request_failed", "finish": "stream_mismatch.finish_reason"}


@dataclass
class _Found:
    violations: list[tuple[ChatRequest, Violation]] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    warnings: dict[str, Finding] = field(default_factory=dict)


def needs_baseline(made: StreamPairs) -> bool:
    """Only the baseline knows which adapters there should be."""
    return made.adapters is not None or _is_in_doubt(made)


def equals_non_streaming(arms: Arms[StreamPairs, StreamPairs]) -> Judgement:
    made, repeated = arms.speculative.complete, arms.baseline.complete
    if made is None:
        return cut_short(arms.speculative)
    if repeated is None and _is_in_doubt(made):
        return no_baseline(arms.baseline)
    repeated = repeated or StreamPairs(comparisons=())
    baselines = {each.question.key: each.reply for each in repeated.answers}
    found = _against_baseline(made, repeated, baselines)
    violations = [*_coded(found.violations), *inputs.wrong_replies(made, baselines)]
    drifted = drift.judge(made, repeated, widest(arms.noise_scores), violations)
    violations += drifted.violations
    violations += attribute(_overloaded(made, made), _overloaded(repeated, made))
    left_out = [*made.left_out, *found.left_out, *inputs.without_effect(made, baselines), *drifted.left_out]
    left_out += _never_seen(made)
    standings = Counter(map(standing, made.comparisons))
    requests, equal = standings.total(), standings["equal"]
    if not requests and not violations:
        lacks = (*made.left_out, *found.left_out)
        return Judgement("unsupported", f"nothing could be streamed; left out: {'; '.join(lacks)}", left_out=lacks)
    if not equal and not violations:
        return Judgement("inconclusive", "non-streaming replies differ from one another, so none is a reference")
    forked = sum(standing(each) == "open" and has_forked(each) for each in made.comparisons)
    if unsteady := standings["unsteady"] + forked:
        left_out.append(f"{plural(unsteady, 'request')} (the server's replies differ from one time to the next)")
    drafts = drafted(answer for each in made.comparisons for answer in (*each.non_streaming, *each.streamed))
    passed = f"{equal} of {plural(requests, 'stream')} equal their non-streaming replies"
    metrics: Metrics = {"requests": requests, "equal": equal}
    violations = [replace(violation, of=requests + len(made.unserved)) for violation in violations]
    smallest = f"a fault in {detectable_rate(equal)} streams"
    warnings = found.warnings.values()
    return conclude(
        CODES,
        violations,
        drafts,
        passed,
        metrics,
        smallest,
        left_out=left_out,
        unclear=drifted.unclear,
        warnings=warnings,
    )


def on_shared_topics(
    arms: Arms[StreamPairs, StreamPairs], other: Arms[StreamPairs, StreamPairs]
) -> Counter[tuple[str, Arm]]:
    """The findings of one run on the topics that the other sent too. The rest are not new, but were not looked for."""
    counts: Counter[tuple[str, Arm]] = Counter()
    if (made := arms.speculative.complete) and (theirs := other.speculative.complete):
        sent = inputs.by_topic(theirs.comparisons)
        shared = tuple(each for each in made.comparisons if each.question.topic in sent)
        narrowed = arms.speculative.model_copy(update={"evidence": made.model_copy(update={"comparisons": shared})})
        for finding in equals_non_streaming(replace(arms, speculative=narrowed)).findings:
            counts[finding.code, finding.arm] += finding.count
    return counts


def _is_in_doubt(made: StreamPairs) -> bool:
    compared = made.unserved or made.overloaded or made.answers
    return bool(compared or any(inputs.for_the_baseline(made))) or "different" in map(standing, made.comparisons)


def _overloaded(arm: StreamPairs, made: StreamPairs) -> Iterator[Violation]:
    for each in arm.overloaded:
        summary = f"a request failed in a batch, and not alone: {each.reply.error}"
        yield Violation("request_failed", summary, command=each.command, of=len(made.comparisons), kind="failed")


def _against_baseline(made: StreamPairs, repeated: StreamPairs, baselines: inputs.Replies) -> _Found:
    found = _Found()
    pairs = {each.question.key: each for each in repeated.comparisons}
    served = inputs.by_topic(made.comparisons)
    lacks: dict[str, str] = {}
    for failed in (*made.unserved, *(each for each in made.answers if each.reply.error)):
        question, error = failed.question, failed.reply.error
        name = f"some requests of {question.topic}" if question.topic in served else question.topic
        if baselines[question.key].error:
            lacks[name] = f"neither arm serves it: {error}"
        elif refusal := refused_setting(question, failed.reply):
            lacks[name], found.warnings[refusal.code] = refusal.summary, refusal
        else:
            found.violations.append((question, _unserved(failed, described(baselines[question.key]))))
    for comparison in (each for each in made.comparisons if standing(each) == "different"):
        baseline = pairs[comparison.question.key]
        if comparison.streamed[-1].refused and baseline.streamed[-1].refused:
            lacks[f"streams of {comparison.question.topic}"] = f"neither arm serves it: {baseline.streamed[-1].error}"
        else:
            found.violations += ((comparison.question, each) for each in _violations(comparison, baseline))
    for name in (name for name in repeated.adapters or () if made.adapters is not None and name not in made.adapters):
        question = ChatRequest(topic=topics.of_adapter(name), body={}, adapter=name)
        found.violations.append((question, Violation("request_failed", "only the baseline lists it", kind="failed")))
    # A route that is not there lacks its tools too.
    names = (name for name in lacks if name.removesuffix(" with tools") not in lacks.keys() - {name})
    found.left_out = [f"{name} ({lacks[name]})" for name in names]
    return found


def _unserved(failed: Answered, baselines: str) -> Violation:
    what = f"only the speculative server {'refuses' if failed.reply.refused else 'fails'} it: {failed.reply.error}"
    what = what if topics.trigger(failed.question) else f"{failed.question.topic}: {what}"
    return Violation("request_failed", what, (f"baseline: {baselines}",), failed.command, kind="failed")


def _coded(found: Sequence[tuple[ChatRequest, Violation]]) -> Iterator[Violation]:
    """The other routes are built on the chat route. A fault that it has too keeps its code, and counts as one cause."""
    common = {(each.kind, each.in_baseline) for question, each in found if not topics.trigger(question)}
    for question, violation in sorted(found, key=lambda each: bool(topics.trigger(each[0]))):
        if (trigger := topics.trigger(question)) and (violation.kind, violation.in_baseline) not in common:
            code = f"{violation.code.partition('.')[0]}.{trigger}"
            yield replace(violation, code=code, summary=f"{question.topic}: {violation.summary}")
        else:
            yield violation


def _violations(comparison: StreamPair, baseline: StreamPair) -> Iterator[Violation]:
    baselines = {} if standing(baseline) in ("equal", "unsteady") else differences(baseline)
    same_reply = not between(comparison.non_streaming[-1], baseline.non_streaming[-1])
    non_streaming, streamed = described(comparison.non_streaming[-1]), described(comparison.streamed[-1])
    replies = f"non-streaming: {non_streaming}", f"streamed:      {streamed}"
    for part, what in differences(comparison).items():
        own = part in baselines and (baselines[part] == what or not same_reply or part == "failed")
        code = _CODE_BY_KIND.get(part, f"stream_mismatch.{part}")
        yield Violation(code, what, replies, comparison.command, kind=part, in_baseline=own)


def _never_seen(made: StreamPairs) -> Iterator[str]:
    answers = [each.non_streaming[-1] for each in made.comparisons]
    compared = [each.non_streaming[-1] for each in made.comparisons if standing(each) in ("equal", "different")]
    with_tools = inputs.by_topic([each for each in made.comparisons if "tools" in each.question.body])
    uncalled = [topic for topic, pairs in with_tools.items() if not any(p.non_streaming[-1].tool_calls for p in pairs)]
    for topic in uncalled[:1] if len(uncalled) == len(with_tools) else uncalled:
        yield f"{'calls on ' * topic.startswith('/')}{topic} (the model made none)"
    if all((answer.content + answer.reasoning + calls_of(answer)).isascii() for answer in answers):
        yield "multi-byte characters (the model wrote none)"
    if not any(answer.reasoning for answer in answers):
        yield "reasoning (no reply had any apart from its content)"
    elif not any(answer.reasoning and answer.finish != "length" for answer in answers):
        yield "the end of reasoning (no reply reached it)"
    elif not any(answer.reasoning for answer in compared):
        yield "reasoning (it never came out the same twice)"
