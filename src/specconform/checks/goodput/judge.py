"""Speculation serves at least as many requests a second within the limits on TTFT and TPOT as its baseline does."""

import math
import re
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from specconform._base.wording import listed
from specconform._evidence.run import Arms, Recording
from specconform._evidence.verdict import Finding, Metrics
from specconform._matrix.checks import for_workload
from specconform._matrix.codes import FAULT_CODES
from specconform._matrix.matrix import Case
from specconform.checks._shared import judgement as shared
from specconform.checks._shared.contention import CONTENTION, after_a_slow_boot, disturbed_timings
from specconform.checks._shared.judgement import Judgement, failure, warning
from specconform.checks._shared.statistics import SLOWER_BOOT, Estimate, clearly_more
from specconform.checks.goodput import attainment, metrics
from specconform.checks.goodput.attainment import Attainment, best, bracket
from specconform.checks.goodput.evidence import RateSample, Sweep, Sweeps, rate_name
from specconform.checks.goodput.settings import GoodputSettings, Slo, slo_of

CODES = ("no_goodput", "low_goodput")
# Two arms that both serve every request tie, and no interval can lie above 1. So a floor of 1 asks for "no worse".
_TIE_LOW, _TIE_HIGH = 0.9, 0.98
_SURE_MARGINS = 2  # for each further rate, since each is another chance of a false alarm
_HARMLESS_LAG_SECONDS = 0.005
_HARMLESS_LAG_SHARE = 0.1  # of the limit on TTFT
_FAR_SHORTER, _MANY_SHORTER, _SURE_DEVIATIONS = 4, 0.1, 4  # times, a share of the replies, and in a sign test
# A server that turns requests away under load is slow, not broken.
_SHED = re.compile(r"HTTP (429|503):|error (429|503) inside an HTTP 200:")


@dataclass(frozen=True)
class Arm:
    """One server's sweep, under the limits."""

    recording: Recording[Sweeps]
    sweep: Sweep
    tried: list[Attainment]
    judged: list[Attainment]  # the matrix's own rates, if it has any

    @classmethod
    def of(cls, recording: Recording[Sweeps] | None, name: str, slo: Slo, beside: "Arm | None" = None) -> "Arm | None":
        share = beside.sweep.share if beside else None
        if not recording or not recording.evidence or not (sweep := recording.evidence.of(name, share)):
            return None
        # If the other's search ended without finding a limit, this one gets no credit for rates beyond it.
        held, lost = bracket(beside.tried if beside else ())
        top = held if held and not lost else math.inf
        tried = [Attainment.of(sample, slo) for sample in sweep.samples]
        judged = [each for each in tried if (each.rate in sweep.first_rates if sweep.given else each.rate <= top)]
        return cls(recording, sweep, tried, judged) if judged else None

    def disturbed(self, attained: Sequence[Attainment], slo: Slo) -> Judgement | None:
        for each in attained:
            if found := disturbed_timings(self.recording, load=rate_name(self.sweep.workload, each.rate)):
                return found
            allowed = slo.ttft_ms / 1000 if slo.ttft_ms else _usual_seconds(each.sample)
            if (lag := each.sample.traffic.client_lag) > max(_HARMLESS_LAG_SECONDS, _HARMLESS_LAG_SHARE * allowed):
                summary = f"the load client lagged by {1000 * lag:.0f} ms, which skews the timings; give it a free core"
                return Judgement("inconclusive", summary)
        return None


def keeps_up(arms: Arms[Sweeps, Sweeps], case: Case, name: str) -> Judgement:
    first = _judge(arms, arms.speculative, case, name)
    if not arms.second_boot or not Arm.of(arms.second_boot, name, slo_of(case, name)):
        return first
    second = _judge(arms, arms.second_boot, case, name)
    if not _is_slow(first):
        # That boot was to confirm a drop since the approved run, and `regression` reads its timings.
        return second if CONTENTION in second.metrics and first.verdict != "fail" else first
    return after_a_slow_boot(second, first.metrics.get("goodput_ratio", 0.0))


def to_confirm(arms: Arms[Sweeps, Sweeps], case: Case, names: Sequence[str]) -> list[str]:
    """Timings vary from boot to boot. A second boot cannot help if the baseline misses the limits as badly."""
    judgements = {name: _judge(arms, arms.speculative, case, name) for name in names}
    return [name for name, each in judgements.items() if _is_slow(each) and _could_differ(each.metrics)]


def _is_slow(judgement: Judgement) -> bool:
    return judgement.verdict == "fail" and all(each.code in CODES for each in judgement.findings)


def _could_differ(figures: Metrics) -> bool:
    rates = figures["rates"]
    return bool(figures.get("baseline_goodput")) and isinstance(rates, list) and figures["goodput"] != max(rates)


def _judge(arms: Arms[Sweeps, Sweeps], boot: Recording[Sweeps], case: Case, name: str) -> Judgement:
    slo = slo_of(case, name)
    if (ours := Arm.of(boot, name, slo)) is None:
        return shared.cut_short(boot)
    theirs = Arm.of(arms.baseline, name, slo, beside=ours)
    floor = for_workload(case.settings(GoodputSettings).min_ratio, name) or 1.0
    figures: Metrics = {"min_ratio": floor, **metrics.of_limits(slo), **metrics.of_arm(ours.judged, ours.tried)}
    if theirs:
        figures |= {f"baseline_{key}": value for key, value in metrics.of_arm(theirs.judged, theirs.tried).items()}
    judgement = _lost_requests(ours, theirs) or _compare(ours, theirs, arms, case, slo, floor)
    figures = judgement.metrics | figures | shared.draft_metrics(ours.sweep.drafts)
    unsure = any(arm and arm.disturbed(arm.tried, slo) for arm in (ours, theirs))
    if unsure:
        figures = {key: value for key, value in figures.items() if "highest_rate" not in key}
    notes = (*ours.sweep.left_out, *(note for each in ours.judged for note in each.sample.traffic.left_out))
    left_out = (
        *dict.fromkeys(notes),
        *["the highest rate (its timings were disturbed, or the client lagged)"] * unsure,
    )
    warnings = () if CONTENTION in figures else tuple(_caveats(ours, theirs, slo, judgement))
    return replace(judgement, metrics=figures, warnings=warnings, left_out=left_out)


def _compare(
    ours: Arm, theirs: Arm | None, arms: Arms[Sweeps, Sweeps], case: Case, slo: Slo, floor: float
) -> Judgement:
    if unclear := ours.disturbed(ours.judged, slo):
        return unclear
    if not best(ours.judged).count:
        return _none_served(ours, theirs, slo)
    if theirs is None:
        return shared.no_baseline(arms.baseline)
    if unclear := theirs.disturbed(theirs.judged, slo) or _unpaired(ours, theirs) or _less_work(ours, theirs):
        return unclear
    drafts = ours.sweep.drafts
    if (reason := shared.untested(drafts)) and not (drafts and case.is_prompt_lookup):
        return Judgement("inconclusive", reason)
    judgement = _against_floor(ours, theirs, slo, floor)
    if judgement.verdict == "pass" and reason:
        summary = f"{case.draft.method} found nothing to copy, yet it served {judgement.summary}"
        return Judgement("skipped", summary, judgement.metrics)
    return judgement


def _against_floor(ours: Arm, theirs: Arm, slo: Slo, floor: float) -> Judgement:
    own, other, ratio = best(ours.judged), best(theirs.judged), ratio_of(ours, theirs)
    figures: Metrics = {"goodput_ratio": round(ratio.value, 3), "goodput_ratio_interval": ratio.interval}
    summary = f"{own.goodput:.3g} requests/s within {slo}, and the baseline "
    summary += f"{other.goodput:.3g}: {ratio} times, floor {floor:g}" if other.count else "none"
    figures = figures if other.count else {}
    if ratio.high < (floor if floor > 1 else min(floor, _TIE_HIGH)):
        return failure("low_goodput", f"too few in time: {summary}", figures, _remedy(ours, other.rate, slo))
    for at, at_theirs in zip(ours.judged, theirs.judged, strict=True) if ours.sweep.given else ():
        if attainment.ratio(at, at_theirs, _SURE_MARGINS).high < min(floor, _TIE_LOW):
            summary = f"too few in time: of {at.rate:g} requests/s, {at.goodput:.3g} are within {slo}, "
            summary += f"and on the baseline {at_theirs.goodput:.3g}"
            return failure("low_goodput", summary, figures, _remedy(ours, at.rate, slo))
    needed = floor if floor > 1 else min(floor, _TIE_LOW)
    # However the baseline might do another time, it cannot serve more than it is sent.
    if max(ratio.low, own.goodput / theirs.judged[-1].rate) >= needed:
        seen = f"{SLOWER_BOOT * ratio.clearly_under(needed):.2f} times the baseline's goodput"
        return Judgement("pass", summary, figures, detection_limit=seen if other.count else "")
    return Judgement("inconclusive", f"too close to call; use a larger profile or more requests: {summary}", figures)


def ratio_of(ours: Arm, theirs: Arm) -> Estimate:
    """Of the most that each serves at any judged rate. A search knows a best rate only to half of its last step."""
    own, other = best(ours.judged), best(theirs.judged)
    ratio = attainment.ratio(own, other)
    if ours.sweep.given or own.rate == other.rate:
        return ratio
    steps = (lost / held for held, lost in (bracket(ours.judged), bracket(theirs.judged)) if held and lost)
    slack = math.sqrt(max(steps, default=1))
    return Estimate(ratio.value, ratio.low / slack, min(ratio.high * slack, attainment.LARGEST_RATIO))


def _none_served(ours: Arm, theirs: Arm | None, slo: Slo) -> Judgement:
    sent = sum(len(each.met) for each in ours.judged)
    summary = f"none of {sent:,} requests was served within {slo}"
    if theirs and (served := best(theirs.judged).goodput):
        summary += f"; the baseline serves {served:.3g} a second"
    elif theirs:
        summary += ", nor by the baseline: check the limits and the rates"
    figures: Metrics = {"goodput_ratio": 0.0} if theirs and best(theirs.judged).count else {}
    return failure("no_goodput", summary, figures, _remedy(ours, ours.judged[0].rate, slo), sent, sent)


def _remedy(ours: Arm, rate: float, slo: Slo) -> str:
    at = min(ours.tried, key=lambda each: (each.rate < rate, abs(each.rate - rate)))
    if at.held:
        return f"It holds {at.rate:g} requests/s, and cannot serve more than it is sent: add a higher rate."
    replies = [reply for reply in at.sample.traffic.replies if not reply.error]
    counts = {
        "missed the limit on TTFT": sum(attainment.misses_ttft(reply, slo) for reply in replies),
        "missed the limit on TPOT": sum(attainment.misses_tpot(reply, slo) for reply in replies),
        "were turned away or failed": len(at.met) - len(replies),
    }
    missed = listed([f"{count:,} {what}" for what, count in counts.items() if count] or ["a queue kept growing"])
    remedy = "Try a smaller k, more replicas, or serve this traffic without speculation."
    return f"Of {len(at.met):,} requests at {at.rate:g} a second, {missed}. {remedy}"


def _unpaired(ours: Arm, theirs: Arm) -> Judgement | None:
    if theirs.sweep.drafts and theirs.sweep.drafts.proposed:
        return Judgement("inconclusive", "the baseline drafted tokens too, so it is no baseline")
    for rate in ours.sweep.first_rates:
        samples = ours.sweep.at(rate), theirs.sweep.at(rate)
        own, other = (sample and [reply.prompt_id for reply in sample.traffic.replies] for sample in samples)
        if own != other:
            return Judgement("inconclusive", "the servers were not sent the same requests; record the run again")
    return None


def _less_work(ours: Arm, theirs: Arm) -> Judgement | None:
    """A reply that is cut short meets any limit. By chance, either arm's reply to a prompt may be the far shorter."""
    samples = ((each.sample, theirs.sweep.at(each.rate)) for each in ours.judged)
    pairs = [
        (one.count, other.count)
        for own, beside in samples
        for one, other in zip(own.traffic.replies, beside.traffic.replies if beside else (), strict=False)
        if one.prompt_id == other.prompt_id and not (one.error or other.error)
    ]
    shorter = sum(_FAR_SHORTER * one < other for one, other in pairs)
    longer = sum(_FAR_SHORTER * other < one for one, other in pairs)
    if shorter < _MANY_SHORTER * len(pairs) or shorter - longer <= _SURE_DEVIATIONS * math.sqrt(shorter + longer):
        return None
    summary = (
        f"{shorter:,} of {len(pairs):,} replies have under a quarter of the tokens of the baseline's, and {longer:,} "
        "the other way round, so the servers did not do the same work; look for replies that end early"
    )
    return Judgement("inconclusive", summary)


def _broken(arm: Arm) -> list[RateSample]:
    return [sample for sample in arm.sweep.samples if _lost(sample)]


def _lost(sample: RateSample) -> int:
    return sum(not _SHED.match(reply.error or "") for reply in sample.traffic.failed)


def _loses_more(ours: Arm, theirs: Arm, highest: float) -> bool:
    def tally(arm: Arm) -> tuple[int, int]:
        samples = [sample for sample in arm.sweep.samples if sample.rate <= highest]
        return sum(map(_lost, samples)), sum(len(sample.traffic.replies) for sample in samples)

    return clearly_more(*tally(ours), *tally(theirs))


def _lost_requests(ours: Arm, theirs: Arm | None) -> Judgement | None:
    """Red unless the baseline loses requests too, or was never under such a load."""
    highest = theirs.tried[-1].rate if theirs else ours.judged[-1].rate
    if theirs and _broken(theirs):  # what it loses under overload says nothing of the rates that it holds
        highest = bracket(theirs.tried)[0] or 0
        if not _loses_more(ours, theirs, highest):
            return None
    for sample in _broken(ours):
        if sample.fault and sample.rate <= highest:
            fault, code = sample.fault, FAULT_CODES["request"]
            summary = f"at {sample.rate:g} requests/s, {fault.message}"
            return failure(code, summary, {"fault": fault.kind}, shared.log_of(fault), fault.failed, fault.sent)
    return None


def _caveats(ours: Arm, theirs: Arm | None, slo: Slo, judgement: Judgement) -> Iterator[Finding]:
    if "fault" not in judgement.metrics and (broken := _broken(ours)) and (fault := broken[0].fault):
        too = "; the baseline loses requests too" if theirs and _broken(theirs) else ""
        summary = f"at {broken[0].rate:g} requests/s, {fault.message}{too}"
        yield warning("lost_under_overload", summary, fault.failed, fault.sent)
    if judgement.verdict != "pass":
        return
    if ours.sweep.given and (lost := [each for each in ours.judged if not each.held]):
        served = listed([f"{each.goodput:.3g} of {each.rate:g}" for each in lost])
        yield warning("rate_not_held", f"only {served} requests/s are within {slo}", len(lost), len(ours.judged))
    at = best(ours.judged)
    if 2 * (usual := _usual_seconds(at.sample)) > (seconds := len(at.met) / at.sample.waves / at.rate):
        summary = f"requests arrived for {seconds:.3g} s and one takes {usual:.3g} s, so the load hardly built up"
        yield warning("short_load", f"{summary}; raise the workload's seconds")


def _usual_seconds(sample: RateSample) -> float:
    return statistics.median(reply.seconds for reply in sample.traffic.replies)
