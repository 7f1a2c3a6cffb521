"""Greedy output is the same with speculation as without, except for near-ties that the baseline itself could flip."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from specconform._base.wording import plural
from specconform._evidence.batches import StoredRequest
from specconform._evidence.run import Arms, Recording
from specconform._evidence.scores import RenderedPrompt, Scores
from specconform._evidence.traffic import Reply, total
from specconform._evidence.verdict import TEMPLATE_DROPS_INPUT, Example, Finding, Metrics
from specconform._matrix.codes import with_triggers
from specconform.checks._shared import noise as noises
from specconform.checks._shared import regrets, template
from specconform.checks._shared.judgement import Judgement, cut_short, draft_metrics, no_baseline, untested
from specconform.checks._shared.noise import Noise
from specconform.checks._shared.regrets import Flip, Output
from specconform.checks._shared.statistics import clearly_more, detectable_rate
from specconform.checks._shared.violations import Violation, decide
from specconform.checks.identity import chat_judge, served_judge
from specconform.checks.identity.evidence import LONG_REPLY, SHORT_PROMPT, Outputs
from specconform.checks.identity.part import Part
from specconform.checks.identity.settings import IdentitySettings

CODES = (
    TEMPLATE_DROPS_INPUT,
    *with_triggers("wrong_token", "alone", "batched", "long_reply", "short_prompt", *served_judge.TRIGGERS),
    template.DIFFERS,
    *chat_judge.FAILURES,
    chat_judge.WRONG_CHAT,
    "request_failed.short_prompt",
    "excess_flips",
    *with_triggers("lost_text", "token_limit", "early_stop"),
    "extra_text",
    "not_exact",
)
_ORDINARY_CODES = ("wrong_token.alone", "wrong_token.batched")
_PROMPT_SHOWN = 600
_USUAL_REPLY = 64  # tokens; a long reply that goes wrong before this many does not owe that to its length
_WIDE_TOLERANCE = 1.0
_TRIGGERS = {
    "alone": "outputs sent alone",
    "batched": "outputs sent in a batch",
    "long_reply": "long replies, late in the reply",
    "short_prompt": "replies to a prompt of a few tokens",
}


@dataclass(frozen=True, eq=False)
class _Sent:
    reply: Reply
    concurrency: int
    prompt: RenderedPrompt
    output: Output

    def trigger(self, index: int = 0) -> str:
        """What may have set off a wrong token at this index."""
        if self.reply.prompt_id.startswith(SHORT_PROMPT):
            return "short_prompt"
        if self.reply.prompt_id.startswith(LONG_REPLY) and index >= _USUAL_REPLY:
            return "long_reply"
        return "alone" if self.concurrency == 1 else "batched"

    @property
    def heading(self) -> str:
        text, half = self.prompt.text, _PROMPT_SHOWN // 2
        text = f"{text[:half]} [...] {text[-half:]}" if len(text) > _PROMPT_SHOWN else text
        place = "sent alone" if self.concurrency == 1 else f"sent in a batch of {self.concurrency}"
        return f"prompt {self.reply.prompt_id} ({plural(self.reply.prompt_tokens, 'token')}), {place}: {text!r}"

    def example(self, summary: str, lines: Sequence[str] = ()) -> Example:
        asked = StoredRequest(
            prompt_id=self.reply.prompt_id, prompt=self.prompt.tokens, max_tokens=self.reply.max_tokens
        )
        text = self.prompt.rendered or self.prompt.text
        return Example(summary=summary, lines=tuple(lines), asked=asked, prompt_text=text, concurrency=self.concurrency)


class _Tokens(NamedTuple):
    """What the tokens of all outputs show."""

    violations: list[Violation]
    passed: str
    detection_limit: str
    unclear: str | None = None
    warnings: tuple[Finding, ...] = ()


def matches_baseline(arms: Arms[Outputs, Scores], limits: IdentitySettings) -> Judgement:
    if (written := arms.speculative.complete) is None:
        return cut_short(arms.speculative)
    if (scores := arms.baseline.complete) is None:
        return no_baseline(arms.baseline)
    templates = written.conversations, scores.conversations
    of_template = [*template.dropped_input(*templates)] or [*template.differs_from_baseline(*templates)]
    violations = [*of_template, *_failed_requests(written), *chat_judge.failures(written.chats, scores.chats)]
    if problem := regrets.unfit_baseline(scores):
        return decide(CODES, violations, "", {}, "", problem)
    outputs = regrets.outputs_in(scores)
    sent = [
        _Sent(reply, phase.concurrency, written.prompts[reply.prompt_id], outputs[reply.prompt_id, reply.tokens])
        for phase in written.phases
        for reply in phase.replies
    ]
    flips = [flip for each in sent for flip in each.output.flips]
    metrics: Metrics = {
        "prompts": len(sent),
        "tokens": sum(len(each.reply.tokens) for each in sent),
        "prompts_differing": sum(each.reply.tokens != each.output.reference.tokens for each in sent),
        "flips": len(flips),
        "max_regret": round(max((flip.regret for flip in flips), default=0), 4),
        **draft_metrics(total(phase.drafts for phase in written.phases)),
    }
    tokens = (_differing if flips else _equal)(sent, scores, metrics, limits)
    cut = list(_wrong_lengths(sent))
    metrics |= {"wrong_lengths": len(cut)} if cut else {}
    idle = (f"at concurrency {each.concurrency}, {why}" for each in written.phases if (why := untested(each.drafts)))
    noise = noises.measure(scores)
    parts = Part() if of_template else _chats(written, scores, noise, sent), _served(arms, written, noise)
    unclear = tokens.unclear or next(idle, None) or next((part.unclear for part in parts if part.unclear), None)
    further = [each for part in parts for each in part.violations if not _is_explained(each, tokens.violations)]
    violations += [*tokens.violations, *cut, *further]
    metrics |= {name: value for part in parts for name, value in part.metrics.items()}
    passed = "; ".join(filter(None, (tokens.passed, *(part.passed for part in parts))))
    judgement = decide(CODES, violations, passed, metrics, tokens.detection_limit, unclear)
    if judgement.verdict == "pass":
        metrics["match"] = "within noise" if flips else "exact"
    warnings = (*tokens.warnings, *(each for part in parts for each in part.warnings))
    return replace(judgement, warnings=warnings, left_out=tuple(each for part in parts for each in part.left_out))


def _chats(written: Outputs, scores: Scores, noise: Noise, sent: Sequence[_Sent]) -> Part:
    if not written.chats:
        return Part(left_out=["the chat route (no chat was sent)"])
    if template.shows_another_date(written.conversations, scores.conversations):
        return Part(left_out=["the text of chats (the template shows the date, which differed between the arms)"])
    differing = sum(each.reply.tokens != each.output.reference.tokens for each in sent)
    loses_tails = any(each.code == "lost_text.token_limit" for each in _wrong_lengths(sent))
    return chat_judge.judge(written.chats, scores.chats, noise, (differing, len(sent)), loses_tails=loses_tails)


def _served(arms: Arms[Outputs, Scores], written: Outputs, noise: Noise) -> Part:
    if not (arms.served and arms.served.replies):
        return served_judge.judge((), (), noise, 1)
    recording = arms.served_scores or Recording()
    if not (scores := recording.complete) or arms.server.id not in scores.by_case:
        return Part(unclear=f"the baseline did not score the replies to other checks: {cut_short(recording).summary}")
    return served_judge.judge(scores.by_case[arms.server.id], scores.controls, noise, written.phases[-1].concurrency)


def _is_explained(violation: Violation, ordinary: Sequence[Violation]) -> bool:
    """Wrong tokens in ordinary requests show in all other traffic too. Only a higher rate there is another fault."""
    causes = (each for each in ordinary if not each.in_baseline and each.code in (violation.code, *_ORDINARY_CODES))
    return any(
        each.code == violation.code or not clearly_more(violation.count, violation.of, each.count, each.of)
        for each in causes
    )


def _failed_requests(written: Outputs) -> Iterator[Violation]:
    def code_of(reply: Reply) -> str:
        return "request_failed.short_prompt" if reply.prompt_id.startswith(SHORT_PROMPT) else "request_failed"

    failed = Counter(map(code_of, written.failed))
    sent = failed + Counter(code_of(reply) for phase in written.phases for reply in phase.replies)
    for reply in written.failed:
        code = code_of(reply)
        summary = f"{failed[code]} of {sent[code]} requests failed; {reply.prompt_id}: {reply.error}"
        command = written.failed_request if reply is written.failed[0] else ""
        yield Violation(code, summary, command=command, of=sent[code])


def _equal(sent: Sequence[_Sent], scores: Scores, metrics: Metrics, limits: IdentitySettings) -> _Tokens:
    tokens = sum(len(each.reply.tokens) for each in sent)
    change = "any change" if limits.mode == "exact" else "a change beyond the baseline's noise"
    passed = f"exact: all {tokens:,} tokens of {len(sent)} prompts are equal"
    return _Tokens([], passed, f"{change} in {detectable_rate(tokens)} tokens")


def _differing(sent: Sequence[_Sent], scores: Scores, metrics: Metrics, limits: IdentitySettings) -> _Tokens:
    noise, cap = noises.measure(scores), limits.max_tolerance
    measured = noise if noise.measured else None
    tolerance = noise.tolerance if measured else cap or noises.UNMEASURED_TOLERANCE
    wrong = {each: flips for each in sent if (flips := each.output.wrong_tokens(measured, tolerance))}
    rest = [each for each in sent if each not in wrong and each.reply.prompt_id not in noise.bugs]
    # Several regrets that are each under the tolerance, but over what the bulk of the noise reaches, are wrong tokens.
    level = regrets.level_of_excess(_distinct(rest), noise) if measured else None
    if level and level > noise.bulk_tolerance:
        tail = {each: [flip for flip in each.output.flips if flip.regret > noise.bulk_tolerance] for each in rest}
        wrong |= {each: flips for each, flips in tail.items() if flips}
        rest = [each for each in rest if each not in wrong]
    wrong = {each: flips for each, flips in wrong.items() if not each.output.is_excused(flips, noise)}
    # The few tokens of the short prompts are no place to meet a rare jump.
    ordinary = {each.output: flips for each, flips in wrong.items() if each.trigger() != "short_prompt"}
    jumps = ordinary if limits.mode != "exact" and regrets.is_a_lone_jump(ordinary, scores, measured) else {}
    wrong = {each: flips for each, flips in wrong.items() if each.output not in jumps}
    stated = min(tolerance, max(cap, noise.bulk_tolerance)) if cap and measured else tolerance
    metrics |= {"noise_samples": noise.samples, "resolution": noise.resolution, "tolerance": round(stated, 4)}
    metrics |= {"wrong_tokens": sum(map(len, wrong.values()))} if wrong else {}
    violations = [*_wrong_tokens(wrong, sent, tolerance), *_baseline_bugs(noise, sent)]
    if limits.mode == "exact":
        violations += _not_exact([each for each in sent if each not in wrong], len(sent), scores)
        return _Tokens(violations, "", "")
    if not measured:
        few = f"outputs differ, and {noise.samples} tokens are too few to measure the baseline's noise on"
        advice = "use prompts with longer replies, or a larger profile"
        return _Tokens(violations, "", "", regrets.unreliable_baseline(scores, noise) or f"{few}; {advice}")
    violations += _excess_flips(rest, noise, metrics)
    tokens = sum(len(each.reply.tokens) for each in sent)
    ties = [flip.regret for each in rest for flip in each.output.flips]
    passed = (
        f"within noise: {plural(len(ties), 'near-tie')} flipped in {tokens:,} tokens, "
        f"regret up to {max(ties, default=0):.3g} nats against a tolerance of {stated:.3g}"
    )
    if aside := sum(len(each.output.flips) for each in sent if each.reply.prompt_id in noise.bugs):
        passed += f"; {aside} more on prompts where the baseline disagrees with itself"
    if stated > _WIDE_TOLERANCE:
        passed += "; the baseline's own noise is wide, so a single wrong token under that would go unseen"
    unclear = regrets.unreliable_baseline(scores, noise) or regrets.over_the_cap(cap, noise, [*_distinct(rest), *jumps])
    warnings = (regrets.lone_jump_warning(jumps, tolerance),) if jumps else ()
    return _Tokens(violations, passed, regrets.smallest_wrong(stated, tokens, noise), unclear, warnings)


def _distinct(sent: Sequence[_Sent]) -> list[Output]:
    return list(dict.fromkeys(each.output for each in sent))


def _exposed(sent: Sequence[_Sent]) -> Counter[str]:
    """How many outputs could have shown each trigger."""
    return Counter(trigger for each in sent for trigger in {each.trigger(), each.trigger(len(each.reply.tokens))})


def _wrong_tokens(wrong: Mapping[_Sent, list[Flip]], sent: Sequence[_Sent], tolerance: float) -> Iterator[Violation]:
    for trigger, exposed in _exposed(sent).items():
        hit = {each: flips for each, flips in wrong.items() if each.trigger(flips[0].index) == trigger}
        if hit:
            highest = {each: max(flip.regret for flip in flips) for each, flips in hit.items()}
            worst = max(highest, key=highest.__getitem__)
            summary = (
                f"{plural(sum(map(len, hit.values())), 'wrong token')} in {len(hit)} of {exposed} "
                f"{_TRIGGERS[trigger]}: regret up to {highest[worst]:.3g} nats, against a tolerance of {tolerance:.3g}"
            )
            lines = worst.heading, *worst.output.show(hit[worst][0], tolerance)
            # A token that is only just wrong may come out right on another machine.
            small = min((e for e in hit if highest[e] >= highest[worst] / 2), key=lambda e: e.reply.prompt_tokens)
            example = small.example(summary, small.output.show(hit[small][0], tolerance))
            yield Violation(f"wrong_token.{trigger}", summary, lines, count=len(hit), of=exposed, example=example)


def _baseline_bugs(noise: Noise, sent: Sequence[_Sent]) -> Iterator[Violation]:
    by_prompt, exposed = {each.reply.prompt_id: each for each in sent}, _exposed(sent)
    for name, bug in sorted(noise.bugs.items(), key=lambda entry: -entry[1].regret):
        if example := by_prompt.get(name):
            trigger = example.trigger() if bug.batched or example.concurrency == 1 else "alone"
            summary = f"the baseline disagrees with itself by {bug.regret:.3g} nats on prompt {name}"
            found = Violation(f"wrong_token.{trigger}", summary, (example.heading,), of=exposed[trigger])
            yield replace(found, in_baseline=True, example=example.example(summary))


def _excess_flips(sent: Sequence[_Sent], noise: Noise, metrics: Metrics) -> Iterator[Violation]:
    outputs = _distinct(sent)
    flips, allowed = sum(len(output.flips) for output in outputs), regrets.flips_allowed(outputs, noise)
    metrics |= {"noise_p99": round(noise.p99, 4), "flips_allowed": allowed}
    level = regrets.level_of_excess(outputs, noise)
    if flips > allowed or level:
        if level:
            large = sum(flip.regret >= level for output in outputs for flip in output.flips)
            excess = f"{large} of them have a regret of {level:.2g} nats or more, which is too many for its noise"
        else:
            excess = f"its noise explains {allowed}"
        summary = f"{flips} tokens differ from the baseline's, each within the tolerance, but {excess}"
        worst, flip = max(((e, flip) for e in sent for flip in e.output.flips), key=lambda pair: pair[1].regret)
        lines = worst.heading, *worst.output.show(flip, noise.tolerance)
        of, example = sum(len(output.tokens) for output in outputs), worst.example(summary, lines[1:])
        yield Violation("excess_flips", summary, lines, count=flips, of=of, example=example)


def _not_exact(sent: Sequence[_Sent], outputs: int, scores: Scores) -> Iterator[Violation]:
    if differing := [each for each in sent if each.output.flips]:
        summary = f'{len(differing)} of {outputs} outputs differ, and mode = "exact" allows none'
        if own := sum(r.tokens != scores.reference[r.prompt_id].tokens[: len(r.tokens)] for r in scores.repeats):
            summary += f"; in a batch the baseline differs from itself on {own}"
        first = differing[0]
        lines = first.heading, *first.output.show(first.output.flips[0], 0)
        example = first.example(summary, lines[1:])
        yield Violation("not_exact", summary, lines, count=len(differing), of=outputs, example=example)


def _wrong_lengths(sent: Sequence[_Sent]) -> Iterator[Violation]:
    found = {each: length for each in sent if (length := _wrong_length(each.reply, each.output.reference.tokens))}
    counts = Counter(code for code, _ in found.values())
    for each, (code, example) in found.items():
        reply = each.reply
        what = "run on too long" if code == "extra_text" else "lose their tail"
        shared = min(len(reply.tokens), len(each.output.reference.tokens))
        ending = f"finish reason {reply.finish}, with {reply.count} tokens counted"
        lines = each.heading, ending, *each.output.continuations(shared)
        summary = f"{counts[code]} of {len(sent)} outputs {what}, such as {example}"
        yield Violation(code, summary, lines, of=len(sent), example=each.example(example, lines[1:]))


def _wrong_length(reply: Reply, reference: Sequence[int]) -> tuple[str, str] | None:
    got, wanted = len(reply.tokens), len(reference)
    lost = "lost_text.token_limit" if reply.finish == "length" else "lost_text.early_stop"
    if got != wanted and regrets.shared_prefix(reply.tokens, reference) == min(got, wanted):
        return "extra_text" if got > wanted else lost, f"{got} tokens where the baseline gave {wanted}"
    if got > reply.max_tokens or (reply.finish == "length" and got < reply.max_tokens):
        return "extra_text" if got > reply.max_tokens else lost, f"{got} tokens at a limit of {reply.max_tokens}"
    return None
