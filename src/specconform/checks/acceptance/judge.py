"""Enough of what is drafted is accepted, on each workload."""

from dataclasses import replace
from typing import Any

from specconform._evidence.run import Arms, Recording, load_name
from specconform._evidence.traffic import SpecDecodeCounts, total
from specconform._evidence.verdict import Metrics
from specconform._matrix.checks import for_workload
from specconform._matrix.matrix import REPETITIVE, Case
from specconform.checks._shared.judgement import Judgement, cut_short, draft_metrics, failure, untested, warning
from specconform.checks._shared.statistics import Estimate, loops, ratio_of_sums
from specconform.checks.acceptance import breakdown
from specconform.checks.acceptance.evidence import Acceptance, AcceptanceSample
from specconform.checks.acceptance.settings import AcceptanceSettings
from specconform.checks.acceptance.units import units_of

CODES = ("no_drafts", "low_acceptance")
_CONVERSATION_FLOOR = 1.3
_OTHER_FLOOR = 1.15
_TOO_SHORT_TO_DRAFT = 2  # tokens
LOOPING_SHARE = 0.25


def reaches_floor(arms: Arms[Acceptance, Any], case: Case, workload: str, concurrency: int) -> Judgement:
    samples = arms.speculative.evidence.samples if arms.speculative.evidence else ()
    sample = next((s for s in samples if (s.workload, s.concurrency) == (workload, concurrency)), None)
    if sample is None:
        if arms.speculative.evidence and (
            fault := arms.speculative.evidence.refused.get(load_name(workload, concurrency))
        ):
            return cut_short(Recording(fault=fault))
        if arms.speculative.finished:
            return Judgement("inconclusive", f"the run did not send {workload} at concurrency {concurrency}")
        return cut_short(arms.speculative)
    prompts = arms.server.prompt_sets[workload]
    judgement, label = judge_sample(sample, case, random=prompts.random), prompts.label
    if prompts.random:
        caveat = "random prompts say little about acceptance, or about the speed-up on real traffic"
        judgement = replace(judgement, warnings=(warning("random_prompts", caveat),))
    metrics = judgement.metrics | (breakdown.metrics_of(sample, case.k) if "length" in judgement.metrics else {})
    in_modes = breakdown.below_floor(sample, _floors(case, workload, prompts.random)[0], case.k)
    return replace(
        judgement,
        summary=f"{judgement.summary}{breakdown.summary_of(metrics)}; prompts: {label}",
        metrics=metrics | {"prompts": label},
        warnings=(*judgement.warnings, *(in_modes if judgement.verdict != "fail" else ())),
        left_out=tuple(dict.fromkeys((*sample.left_out, *(note for wave in sample.waves for note in wave.left_out)))),
    )


def judge_sample(sample: AcceptanceSample, case: Case, *, random: bool = False) -> Judgement:
    replies = sample.replies
    drafts = total(wave.drafts for wave in sample.waves)
    metrics: Metrics = {"requests": len(replies), **draft_metrics(drafts)}
    if drafts is None:
        return Judgement("inconclusive", untested(drafts) or "", metrics)
    min_length, min_rate = _floors(case, sample.workload, random)
    if drafts.proposed == 0 or drafts.steps == 0:
        if min_length is None and min_rate is None and case.is_prompt_lookup and sample.workload != REPETITIVE:
            summary = f"{case.draft.method} found nothing to copy in {len(replies)} requests"
            return Judgement("skipped", summary, metrics)
        if all(reply.count <= _TOO_SHORT_TO_DRAFT for reply in replies):
            summary = f"the model ended all {len(replies)} replies at once; check the prompts and the chat template"
            return Judgement("inconclusive", summary, metrics)
        summary = f"the server drafted nothing in {len(replies)} requests: speculation is off"
        return failure("no_drafts", summary, metrics, "Look in the server's log for a drafter that did not load.")
    units = units_of(sample.waves)
    length = breakdown.accept_length(units, case.k)
    rate = ratio_of_sums([unit.drafts.accepted for unit in units], [unit.drafts.proposed for unit in units]).within(
        0, 1
    )
    looping = sum(loops(reply.tokens) for reply in replies)
    metrics |= {
        "length": round(length.value, 3),
        "length_interval": length.interval,
        "min_length": min_length,
        "rate": round(rate.value, 4),
        "rate_interval": rate.interval,
        "min_rate": min_rate,
        "steps": drafts.steps,
        "steps_estimated": drafts.steps_estimated,
        "per_position": _per_position(drafts, case.k),
        "looping_requests": looping,
    }
    warnings = []
    if sample.workload != REPETITIVE and looping > LOOPING_SHARE * len(replies):
        caveat = f"{looping} of {len(replies)} replies end in a loop, which inflates acceptance"
        warnings.append(warning("looping_replies", caveat, looping, len(replies)))
    summary = f"accept length {length}{_floor(min_length)}; rate {rate}{_floor(min_rate)}; {len(replies)} requests"
    verdicts = {each.at_least(floor) for each, floor in ((length, min_length), (rate, min_rate)) if floor is not None}
    if "fail" in verdicts or (sample.workload == REPETITIVE and drafts.accepted == 0):
        advice = "Check that the drafter was trained for this model, quant and chat template."
        low = failure("low_acceptance", f"too low: {summary}", metrics, "" if case.is_prompt_lookup else advice)
        return replace(low, warnings=tuple(warnings))
    if "inconclusive" in verdicts:
        summary = f"too close to the floor to call; use a larger profile or more prompts: {summary}"
        return Judgement("inconclusive", summary, metrics, warnings=tuple(warnings))
    if not verdicts and sample.workload != REPETITIVE:
        return Judgement("skipped", f"measured, but {case.draft.method} has no floor here: {summary}", metrics)
    seen = _detection_limit(length, min_length, rate, min_rate)
    return Judgement("pass", summary, metrics, warnings=tuple(warnings), detection_limit=seen)


def _detection_limit(length: Estimate, min_length: float | None, rate: Estimate, min_rate: float | None) -> str:
    seen = []
    if min_length is not None:
        seen.append(f"an accept length of {1 + length.shifted(-1).clearly_under(min_length - 1):.2f}")
    if min_rate is not None:
        seen.append(f"a rate of {rate.clearly_under(min_rate):.2f}")
    return ", or ".join(seen) or "no draft being accepted"


def _floors(case: Case, workload: str, random: bool) -> tuple[float | None, float | None]:
    limits = case.settings(AcceptanceSettings)
    length, rate = for_workload(limits.min_length, workload), for_workload(limits.min_rate, workload)
    if length is None and rate is None and not case.is_prompt_lookup and not random:
        length = _CONVERSATION_FLOOR if workload in ("sharegpt", "chat") else _OTHER_FLOOR
    return length, rate


def _floor(floor: float | None) -> str:
    return "" if floor is None else f", floor {floor:g}"


def _per_position(drafts: SpecDecodeCounts, k: int) -> list[float] | None:
    if not drafts.per_position:
        return None
    counts = drafts.per_position + (0,) * (k - len(drafts.per_position))
    return [round(count / drafts.steps, 3) for count in counts]
