"""A quant agrees with its reference model. Speculation cannot show this: both arms have the same weights."""

import math
from collections.abc import Iterator

from specconform._evidence.run import Arms
from specconform._evidence.verdict import Metrics
from specconform._matrix.matrix import Case
from specconform.checks._shared import noise as noises
from specconform.checks._shared import template
from specconform.checks._shared.judgement import Judgement, cut_short, no_baseline
from specconform.checks._shared.statistics import ratio_of_sums
from specconform.checks._shared.violations import Violation, decide, quoted
from specconform.checks.quality.evidence import Quality
from specconform.checks.quality.settings import QualitySettings

CODES = ("low_quality", "changed_template")
_FEWEST_OUTPUTS = 4


def agrees_with_reference(arms: Arms[Quality, Quality], case: Case) -> Judgement:
    limits, evidence = case.settings(QualitySettings), arms.baseline.complete
    if evidence is None:
        return cut_short(arms.speculative) if arms.speculative.fault else no_baseline(arms.baseline)
    # For each output, each token as the reference and the quant see it.
    views = {}
    for name, scored in evidence.scored.items():
        both = zip(evidence.reference.outputs[name].positions, scored.positions, strict=False)
        if pairs := [(a, b) for a, b in both if a.top and b.top]:
            views[name] = pairs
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
    metrics: Metrics = {
        "reference": limits.reference,
        "prompts": len(views),
        "tokens": tokens,
        "agreement": round(agreement.value, 4),
        "agreement_interval": agreement.interval,
        "min_agreement": limits.min_agreement,
        "logprob_loss": round(loss, 4) if math.isfinite(loss) else None,
    }
    floor = limits.min_agreement
    summary = f"it picks {agreement} of the {tokens:,} greedy tokens of {limits.reference}, floor {floor:g}"
    violations, verdict = list(_other_template(evidence, str(limits.reference))), agreement.at_least(floor)
    if verdict == "fail":
        worst = min(views, key=lambda name: agreed[name] / len(views[name]))
        lines = (f"the worst is prompt {worst}: {quoted(evidence.reference.prompts[worst].text)}",)
        too_far, missed = f"too far from the reference: {summary}", tokens - sum(agreed.values())
        violations.append(Violation("low_quality", too_far, lines, count=missed, of=tokens))
    unclear = f"too close to the floor to call; use a larger profile: {summary}" if verdict == "inconclusive" else None
    smallest = f"an agreement of {agreement.clearly_under(floor):.2f}"
    return decide(CODES, violations, summary, metrics, smallest, unclear)


def _other_template(evidence: Quality, reference: str) -> Iterator[Violation]:
    theirs, ours = evidence.reference.conversations, evidence.conversations
    shared = [name for name in ours if name in theirs]
    if differing := [name for name in shared if not template.is_same(theirs[name], ours[name])]:
        lines = template.difference(reference, theirs[differing[0]], "this model", ours[differing[0]])
        summary = f"its chat template or tokenizer renders the same messages differently from {reference}"
        yield Violation("changed_template", summary, tuple(lines), count=len(differing), of=len(shared))
