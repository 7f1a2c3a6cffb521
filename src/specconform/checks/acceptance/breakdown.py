"""Accept length by thinking mode and by prompt length, as published tables give it."""

import math
from collections.abc import Iterator, Sequence

from specconform._evidence.verdict import Finding, Metrics
from specconform.checks._shared.judgement import warning
from specconform.checks._shared.serving import by_prompt_length, thinking_share
from specconform.checks._shared.statistics import Estimate, ratio_of_sums
from specconform.checks.acceptance.evidence import AcceptanceSample
from specconform.checks.acceptance.units import Unit, merged, units_of

MODES = {"thinking_off": "with thinking off", "deep_thinking": "deep in the thinking"}


def accept_length(units: Sequence[Unit], k: int) -> Estimate:
    counts = [unit.drafts for unit in units]
    return (
        ratio_of_sums([each.accepted for each in counts], [each.steps for each in counts]).shifted(1).within(1, k + 1)
    )


def metrics_of(sample: AcceptanceSample, k: int) -> Metrics:
    units = units_of(sample.waves)
    found = _common(units)
    for mode, traffic in sample.modes.items():
        found |= _part(f"{mode}_", units_of([traffic]), k)
    groups = by_prompt_length(units, lambda unit: [reply.prompt_tokens for reply in unit.replies])
    for edge, own in groups.items():
        found |= _part(f"up_to_{edge}_", own, k)
    return found


def _common(units: Sequence[Unit]) -> Metrics:
    whole = merged(units)
    # Unlike accept length, it counts the steps that had no draft. An engine may count drafts past a reply's end.
    steps = max(whole.tokens - whole.drafts.accepted, whole.drafts.steps + len(whole.replies))
    found: Metrics = {
        "tokens_per_step": round(whole.tokens / steps, 3),
        "prompt_tokens": round(sum(reply.prompt_tokens for reply in whole.replies) / len(whole.replies)),
    }
    return found | ({"thinking_share": round(share, 3)} if (share := thinking_share(whole.replies)) else {})


def _part(prefix: str, units: Sequence[Unit], k: int) -> Metrics:
    if not units:
        return {}
    found = {"requests": sum(len(unit.replies) for unit in units), **_common(units)}
    if drafted := sum(bool(unit.drafts.steps) for unit in units):
        length = accept_length(units, k)
        found |= {"length": round(length.value, 3)} | ({"length_interval": length.interval} if drafted > 1 else {})
    return {prefix + name: value for name, value in found.items()}


def summary_of(metrics: Metrics) -> str:
    parts = [f"{share:.0%} of the tokens were thinking"] if (share := metrics.get("thinking_share")) else []
    parts += [f"{length:.2f} {words}" for mode, words in MODES.items() if (length := metrics.get(f"{mode}_length"))]
    return f"; {', accept length '.join(parts)}" if parts else ""


def below_floor(sample: AcceptanceSample, floor: float | None, k: int) -> Iterator[Finding]:
    """A floor was set for the workload as it is sent, so here it only warns."""
    for mode, traffic in sample.modes.items():
        if floor is None or not (units := units_of([traffic])):
            continue
        drafted = sum(bool(unit.drafts.steps) for unit in units)
        length = accept_length(units, k) if drafted else Estimate(1, 1, 1)
        # One wave's totals have no interval.
        highest = length.high if drafted > 1 else length.value
        if highest < floor and not math.isclose(highest, floor):
            summary = f"{MODES[mode]}, the accept length is {length.value:.2f}, under the floor of {floor:g}"
            yield warning(f"low_acceptance.{mode}", summary, len(traffic.replies), len(traffic.replies))
