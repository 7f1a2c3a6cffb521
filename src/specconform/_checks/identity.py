"""Greedy output is the same with speculation as without, but for ties that the baseline itself could flip."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from specconform._base.wording import plural
from specconform._checks import noise as noises
from specconform._checks.judgement import Judgement, cut_short, draft_figures, no_baseline, untested
from specconform._checks.statistics import rarest
from specconform._evidence.probes import Outputs, Position, Scored, Scores
from specconform._evidence.run import Arms
from specconform._evidence.traffic import Reply, total
from specconform._evidence.verdict import Figures
from specconform._matrix.limits import IdentityLimits

_PROMPT_SHOWN = 600


@dataclass(frozen=True)
class _Output:
    reply: Reply
    concurrency: int
    reference: Scored
    scored: Scored

    @property
    def place(self) -> str:
        return "sent alone" if self.concurrency == 1 else f"sent in a batch of {self.concurrency}"

    @property
    def wrong_length(self) -> str | None:
        got, wanted = self.reply.tokens, self.reference.tokens
        if len(got) != len(wanted) and shared_prefix(got, wanted) == min(len(got), len(wanted)):
            return f"{len(got)} tokens where the baseline gave {len(wanted)}"
        if len(got) > self.reply.max_tokens or (self.reply.finish == "length" and len(got) < self.reply.max_tokens):
            return f"{len(got)} tokens at a limit of {self.reply.max_tokens}"
        return None


@dataclass(frozen=True)
class _Flip:
    """A token that is not the baseline's choice after the same prefix."""

    output: _Output
    index: int
    position: Position

    @property
    def regret(self) -> float:
        return noises.regret(self.position)

    def beyond(self, tolerance: float) -> bool:
        return self.regret > tolerance or not self.position.listed


def shared_prefix(one: Sequence[int], other: Sequence[int]) -> int:
    return next((i for i, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))


def matches_baseline(arms: Arms[Outputs, Scores], limits: IdentityLimits) -> Judgement:
    written, scores = arms.speculative.whole, arms.baseline.whole
    if written is None:
        return cut_short(arms.speculative)
    if scores is None:
        return no_baseline(arms.baseline)
    if problem := unfit_baseline(scores):
        return Judgement("inconclusive", problem)
    outputs = list(_outputs(written, scores))
    flips = [flip for output in outputs for flip in _flips(output)]
    figures: Figures = {
        "prompts": len(outputs),
        "tokens": sum(len(output.reply.tokens) for output in outputs),
        "prompts_differing": sum(output.reply.tokens != output.reference.tokens for output in outputs),
        "flips": len(flips),
        "max_regret": round(max((flip.regret for flip in flips), default=0), 4),
        **draft_figures(total(phase.drafts for phase in written.phases)),
    }
    judgement = _judge_tokens(written, scores, outputs, flips, figures, limits)
    if judgement.verdict != "fail" and (cut := [output for output in outputs if output.wrong_length]):
        return _wrong_lengths(written, cut, figures)
    if judgement.verdict == "pass":
        for phase in written.phases:
            if reason := untested(phase.drafts):
                return Judgement("inconclusive", f"at concurrency {phase.concurrency}, {reason}", figures)
    return judgement


def _judge_tokens(
    written: Outputs,
    scores: Scores,
    outputs: list[_Output],
    flips: list[_Flip],
    figures: Figures,
    limits: IdentityLimits,
) -> Judgement:
    tokens = sum(len(output.reply.tokens) for output in outputs)
    if not flips:
        figures["match"] = "exact"
        summary = f"exact: all {tokens:,} tokens of {len(outputs)} prompts are equal"
        change = "any change" if limits.mode == "exact" else "a change beyond the baseline's noise"
        return Judgement("pass", summary, figures, smallest_fault=f"{change} in {rarest(tokens)} tokens")
    if limits.mode == "exact":
        summary = f'{figures["prompts_differing"]} of {len(outputs)} outputs differ, and mode = "exact" allows none'
        if own := sum(repeat.tokens != scores.reference[repeat.prompt_id].tokens for repeat in scores.repeats):
            summary += f"; in a batch the baseline differs from itself on {own}"
        return Judgement("fail", summary, figures, _show(written, flips[0], 0))
    noise = noises.measure(scores)
    tolerance = noise.tolerance if noise.measured else limits.max_tolerance
    figures |= {"noise_samples": len(noise.moves), "resolution": noise.resolution, "tolerance": round(tolerance, 4)}
    if bad := [flip for flip in flips if flip.beyond(tolerance)]:
        worst = max(flip.regret for flip in bad)
        summary = (
            f"{plural(len(bad), 'wrong token')} in {len({id(flip.output) for flip in bad})} of {len(outputs)} outputs: "
            f"regret up to {worst:.3g} nats, against a tolerance of {tolerance:.3g}"
        )
        return Judgement("fail", summary, figures | {"wrong_tokens": len(bad)}, _show(written, bad[0], tolerance))
    if not noise.measured:
        summary = f"outputs differ, and {len(noise.moves)} tokens are too few to measure the baseline's noise on"
        return Judgement("inconclusive", f"{summary}; use prompts with longer replies, or a larger profile", figures)
    if tolerance > limits.max_tolerance:
        summary = f"the baseline is too noisy to judge by: it needs a tolerance of {tolerance:.3g} nats"
        return Judgement("inconclusive", f"{summary}, and max_tolerance is {limits.max_tolerance:g}", figures)
    gaps = [
        lead for output in outputs for position in output.scored.positions if (lead := noises.gap(position)) is not None
    ]
    figures |= {"noise_p99": round(noise.p99, 4), "flips_allowed": (allowed := noise.flips_allowed(gaps))}
    if len(flips) > allowed:
        summary = (
            f"{len(flips)} tokens differ, each within the tolerance, where the baseline's noise explains {allowed}"
        )
        return Judgement("fail", summary, figures, _show(written, flips[0], tolerance))
    figures["match"] = "within noise"
    summary = (
        f"within noise: {plural(len(flips), 'near-tie')} flipped in {tokens:,} tokens, "
        f"regret up to {figures['max_regret']:.3g} nats against a tolerance of {tolerance:.3g}"
    )
    return Judgement("pass", summary, figures, smallest_fault=smallest_wrong(tolerance, tokens))


def smallest_wrong(tolerance: float, tokens: int) -> str:
    return f"a regret over {tolerance:.2g} nats in {rarest(tokens)} tokens"


def wrong_token(scores: Scores, reply: Reply, tolerance: float) -> list[str]:
    """The lines that show the first token of a reply whose regret is beyond the tolerance, if there is one."""
    reference = scores.reference[reply.prompt_id]
    scored = next(s for s in (reference, *scores.outputs) if (s.prompt_id, s.tokens) == (reply.prompt_id, reply.tokens))
    wrong = (flip for flip in _flips(_Output(reply, 1, reference, scored)) if flip.beyond(tolerance))
    return next((_lines(flip, tolerance) for flip in wrong), [])


def unfit_baseline(scores: Scores) -> str | None:
    """Two arms can agree on garbage."""
    if scores.proposed:
        return "the baseline drafted tokens too, so it is no baseline; move the speculative flags to a draft"
    references = scores.reference.values()
    everything = (*references, *scores.repeats, *scores.outputs)
    if not all(math.isfinite(p.logprob) and math.isfinite(noises.regret(p)) for s in everything for p in s.positions):
        return "the baseline's logprobs are not finite: the model is broken without speculation too"
    if not any(len(position.top) > 1 for scored in references for position in scored.positions):
        return "the baseline gave no logprobs"
    if 2 * sum(len(set(scored.tokens)) <= 1 for scored in references) > len(references):
        return (
            "the baseline answers most prompts with a single token, once or over and over; check the model and template"
        )
    return None


def _outputs(written: Outputs, scores: Scores) -> Iterator[_Output]:
    scored = {(entry.prompt_id, entry.tokens): entry for entry in (*scores.reference.values(), *scores.outputs)}
    for phase in written.phases:
        for reply in phase.replies:
            yield _Output(
                reply, phase.concurrency, scores.reference[reply.prompt_id], scored[reply.prompt_id, reply.tokens]
            )


def _flips(output: _Output) -> Iterator[_Flip]:
    if output.scored is output.reference:
        return
    parting = shared_prefix(output.reply.tokens, output.reference.tokens)
    for index, position in enumerate(output.scored.positions):
        # The first difference counts even if it is an exact tie.
        if index == parting < len(output.reference.tokens) or (index >= parting and noises.regret(position) > 0):
            yield _Flip(output, index, position)


def _wrong_lengths(written: Outputs, cut: list[_Output], figures: Figures) -> Judgement:
    first = cut[0]
    what = "lose their tail" if len(first.reply.tokens) < len(first.reference.tokens) else "have the wrong length"
    summary = f"{len(cut)} of {figures['prompts']} outputs {what}, such as {first.wrong_length}"
    details = [
        _prompt_of(written, first),
        f"finish reason {first.reply.finish}, with {first.reply.count} tokens counted",
    ]
    details += _continuations(first, min(len(first.reply.tokens), len(first.reference.tokens)))
    figures = {name: value for name, value in figures.items() if name != "match"} | {"wrong_lengths": len(cut)}
    return Judgement("fail", summary, figures, "\n".join(details))


def _show(written: Outputs, flip: _Flip, tolerance: float) -> str:
    return "\n".join([_prompt_of(written, flip.output), *_lines(flip, tolerance)])


def _lines(flip: _Flip, tolerance: float) -> list[str]:
    output, position = flip.output, flip.position
    regret = f"{flip.regret:.3g}" if position.listed else f"over {flip.regret:.3g} (the baseline does not even list it)"
    got = output.reply.tokens[flip.index]
    wanted = next(token for token, _ in position.top if token != got)
    token = (
        f"token {flip.index + 1} of {len(output.reply.tokens)} is id {got}, where the baseline picks {wanted}: "
        f"regret {regret}, tolerance {tolerance:.3g}"
    )
    return [token, *_continuations(output, flip.index)]


def _prompt_of(written: Outputs, output: _Output) -> str:
    text = written.prompts[output.reply.prompt_id].text
    if len(text) > _PROMPT_SHOWN:
        text = f"{text[: _PROMPT_SHOWN // 2]} [...] {text[-_PROMPT_SHOWN // 2 :]}"
    return f"prompt {output.reply.prompt_id}, {output.place}: {text!r}"


def _continuations(output: _Output, index: int) -> list[str]:
    if (excerpt := output.scored.excerpts.get(index)) is None:
        return []
    return [
        f"  after:       {excerpt.before!r}",
        f"  baseline:    {excerpt.baseline!r}",
        f"  speculative: {excerpt.speculative!r}",
    ]
