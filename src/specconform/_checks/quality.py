"""A quant agrees with its reference model. Speculation cannot show this: both arms have the same weights."""

import math
from collections.abc import Iterator

from specconform._checks import noise as noises
from specconform._checks import template
from specconform._checks.flaws import Flaw, decide, quoted
from specconform._checks.judgement import Judgement, cut_short, no_baseline
from specconform._checks.statistics import ratio_of_sums
from specconform._evidence.cross_scores import Quality
from specconform._evidence.run import Arms
from specconform._evidence.verdict import Figures
from specconform._matrix.matrix import Case

_FEWEST_OUTPUTS = 4


def agrees_with_reference(arms: Arms[Quality, Quality], case: Case) -> Judgement:
    limits, evidence = case.checks.quality, arms.baseline.whole
    if evidence is None:
        return cut_short(arms.speculative) if arms.speculative.fault else no_baseline(arms.baseline)
    # For each output, each token as the reference and the quant see it.
    views = {
        name: pairs
        for name, scored in evidence.scored.items()
        if (
            pairs := [
                (a, b)
                for a, b in zip(evidence.reference.outputs[name].positions, scored.positions, strict=False)
                if a.top and b.top
            ]
        )
    }
    if len(views) < _FEWEST_OUTPUTS:
        return Judgement("inconclusive", f"only {len(views)} outputs of {limits.reference} fit this model's context")
    if not all(math.isfinite(a.logprob) for pairs in views.values() for a, _ in pairs):
        return Judgement("inconclusive", f"the logprobs of {limits.reference} are not finite, so it is no reference")
    lengths = list(map(len, views.values()))
    # A model whose logits are flat ties on every token, so a token counts only if it is the first choice outright.
    agreed = {
        name: sum(noises.regret(b) == 0 and (noises.gap(b) != 0 or b.top[0][0] == a.top[0][0]) for a, b in pairs)
        for name, pairs in views.items()
    }
    agreement, tokens = ratio_of_sums(list(agreed.values()), lengths).within(0, 1), sum(lengths)
    loss = sum(a.logprob - b.logprob for pairs in views.values() for a, b in pairs) / tokens
    figures: Figures = {
        "reference": limits.reference,
        "prompts": len(views),
        "tokens": tokens,
        "agreement": round(agreement.value, 4),
        "agreement_interval": agreement.interval,
        "min_agreement": limits.min_agreement,
        "logprob_loss": round(loss, 4) if math.isfinite(loss) else None,
    }
    summary = (
        f"it picks {agreement} of the {tokens:,} greedy tokens of {limits.reference}, floor {limits.min_agreement:g}"
    )
    flaws, verdict = list(_other_template(evidence, str(limits.reference))), agreement.at_least(limits.min_agreement)
    if verdict == "fail":
        worst = min(views, key=lambda name: agreed[name] / len(views[name]))
        lines = (f"the worst is prompt {worst}: {quoted(evidence.reference.prompts[worst].text)}",)
        flaws.append(
            Flaw(
                "low_quality",
                f"too far from the reference: {summary}",
                lines,
                "",
                tokens - sum(agreed.values()),
                tokens,
            )
        )
    doubt = f"too close to the floor to call; use a larger profile: {summary}" if verdict == "inconclusive" else None
    return decide(
        "quality",
        flaws,
        summary,
        figures,
        f"an agreement of {agreement.clearly_under(limits.min_agreement):.2f}",
        doubt,
    )


def _other_template(evidence: Quality, reference: str) -> Iterator[Flaw]:
    theirs, ours = evidence.reference.conversations, evidence.conversations
    shared = [name for name in ours if name in theirs]
    if differing := [name for name in shared if not template.is_same(theirs[name], ours[name])]:
        lines = template.difference(reference, theirs[differing[0]], "this model", ours[differing[0]])
        summary = f"its chat template or tokenizer renders the same messages differently from {reference}"
        yield Flaw("changed_template", summary, tuple(lines), count=len(differing), of=len(shared))
