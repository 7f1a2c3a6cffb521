"""The first requests after a boot are not much slower than later ones."""

from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median

from specconform._evidence.run import Arms, Recording
from specconform._evidence.traffic import Reply, total
from specconform._evidence.verdict import Finding, Metrics
from specconform.checks._shared.contention import CONTENTION, after_a_slow_boot, disturbed_timings
from specconform.checks._shared.judgement import Judgement, cut_short, draft_metrics, no_baseline, untested, warning
from specconform.checks._shared.statistics import SLOWER_BOOT, Estimate, bootstrap_throughput, covariate_adjust
from specconform.checks.cold_start.evidence import ColdStart
from specconform.checks.cold_start.settings import ColdStartSettings

CODES = ("slow_start",)

# A baseline whose ratio is within this share of ours is as bad: one boot does not pin a ratio down any closer.
_AS_BAD = 0.8
_UNSTEADY = 3
_PLAINLY_ABOVE = 1.6  # times the floor


@dataclass(frozen=True)
class _Timings:
    cold: list[Reply]
    warm: list[Reply]

    @classmethod
    def of(cls, evidence: ColdStart) -> "_Timings":
        return cls(list(evidence.cold.replies), [reply for wave in evidence.warm for reply in wave.replies])

    @property
    def cold_rate(self) -> float:
        return _rate(self.cold)

    @cached_property
    def warm_rate(self) -> Estimate:
        """Warm throughput, adjusted to the cold requests' decode steps per token, which depend on the prompt."""
        counts = [max(reply.count, 1) for reply in self.warm]
        paces = covariate_adjust(
            [reply.seconds / count for reply, count in zip(self.warm, counts, strict=True)],
            list(map(_steps_per_token, self.warm)),
            list(map(_steps_per_token, self.cold)),
        )
        return bootstrap_throughput(counts, (paces * counts).tolist(), few=len(self.cold))

    @property
    def ratio(self) -> Estimate:
        """The cold requests are all that there are, so the interval comes from resampling as many warm ones."""
        warm = self.warm_rate
        return Estimate(*(self.cold_rate / max(rate, 1e-9) for rate in (warm.value, warm.high, warm.low)))

    @property
    def slowest_first_token_ms(self) -> float:
        return 1000 * max(reply.first_token or reply.seconds for reply in self.cold)

    @property
    def spread(self) -> float:
        paces = [reply.seconds / max(reply.count, 1) for reply in self.cold]
        return max(paces) / min(paces)

    def metrics(self, prefix: str = "") -> Metrics:
        if not self.warm:
            return {f"{prefix}cold_ttft_ms": round(self.slowest_first_token_ms, 1)}
        metrics: Metrics = {
            "ratio": round(self.ratio.value, 3),
            "ratio_interval": self.ratio.interval,
            "cold_tokens_per_s": round(self.cold_rate, 1),
            "warm_tokens_per_s": round(_rate(self.warm), 1),
            "first_request_tokens_per_s": round(self.cold[0].count / self.cold[0].seconds, 1),
            "cold_ttft_ms": round(self.slowest_first_token_ms, 1),
            "warm_ttft_ms": round(1000 * median(reply.first_token or reply.seconds for reply in self.warm), 1),
            "cold_spread": round(self.spread, 2),
        }
        return {prefix + name: value for name, value in metrics.items()}


def _rate(replies: list[Reply]) -> float:
    return sum(reply.count for reply in replies) / sum(reply.seconds for reply in replies)


def _steps_per_token(reply: Reply) -> float:
    """An engine that counts only in total sends a chunk for each step."""
    return (reply.count - reply.drafts.accepted if reply.drafts else reply.chunks) / max(reply.count, 1)


def is_clear(evidence: ColdStart, limits: ColdStartSettings) -> bool:
    """Whether more warm requests could not change the answer."""
    return _Timings.of(evidence).ratio.at_least(limits.min_ratio) != "inconclusive"


def is_plainly_steady(evidence: ColdStart, limits: ColdStartSettings) -> bool:
    return _Timings.of(evidence).ratio.at_least(_PLAINLY_ABOVE * limits.min_ratio) == "pass"


def needs_warm_baseline(evidence: ColdStart, limits: ColdStartSettings) -> bool:
    """Whether the result will be held against the baseline's cold ratio or spread."""
    ours = _Timings.of(evidence)
    return ours.ratio.at_least(limits.min_ratio) != "pass" or ours.spread >= _UNSTEADY


def needs_second_boot(arms: Arms[ColdStart, ColdStart], limits: ColdStartSettings) -> bool:
    """Timings vary from boot to boot, so a slow boot is repeated before it turns the gate red."""
    metrics = (judgement := _judge_boot(arms.speculative, arms.baseline, limits)).metrics
    slow = judgement.verdict != "pass" and "ratio" in metrics
    return slow and bool(metrics["proposed"]) and arms.baseline.finished


def warms_up_quickly(arms: Arms[ColdStart, ColdStart], limits: ColdStartSettings) -> Judgement:
    judgement = _judge_boot(arms.speculative, arms.baseline, limits)
    if judgement.verdict != "pass" and arms.second_boot and "ratio" in judgement.metrics:
        judgement = after_a_slow_boot(_judge_boot(arms.second_boot, arms.baseline, limits), judgement.metrics["ratio"])
    # A server on the CPU competes with any other work, and has no kernels to compile or graphs to capture.
    on_cpu = not any(boot.gpus for boot in arms.server.boots)
    only_warns = on_cpu and judgement.metrics.get(CONTENTION) == "cpu" and not limits.model_fields_set
    return replace(judgement, advisory=only_warns)


def _judge_boot(
    recording: Recording[ColdStart], baseline: Recording[ColdStart], limits: ColdStartSettings
) -> Judgement:
    if (evidence := recording.complete) is None:
        return cut_short(recording)
    ours, theirs = _Timings.of(evidence), _Timings.of(baseline.complete) if baseline.complete else None
    drafts = total(traffic.drafts for traffic in (evidence.cold, *evidence.warm))
    metrics = draft_metrics(drafts) | {"min_ratio": limits.min_ratio}
    if disturbed := disturbed_timings(recording, baseline):  # with no ratio, nothing can chart it or compare it
        return replace(disturbed, metrics=metrics | disturbed.metrics)
    metrics = ours.metrics() | (theirs.metrics("baseline_") if theirs else {}) | metrics
    if reason := untested(drafts):
        return Judgement("inconclusive", reason, metrics)
    summary = (
        f"the first {len(ours.cold)} requests ran at {ours.cold_rate:.1f} tokens/s, against {ours.warm_rate.value:.1f} "
        f"warm at the same acceptance: a ratio of {ours.ratio}, floor {limits.min_ratio:g}"
    )
    summary += f", baseline {theirs.ratio.value:.2f}" if theirs and theirs.warm else ""
    verdict = ours.ratio.at_least(limits.min_ratio)
    warnings = _warnings(ours, theirs, limits) if theirs else [warning("no_baseline", no_baseline(baseline).summary)]
    if verdict != "pass" and theirs is None:
        missing = no_baseline(baseline)
        return replace(missing, summary=f"{summary}; {missing.summary}", metrics=metrics)
    if theirs and not theirs.warm:
        theirs = None
        summary += "" if verdict == "pass" else "; the baseline's was not timed, as the run met the floor that it had"
    findings = [Finding(code="slow_start", summary=summary)] if verdict == "fail" else []
    if verdict != "pass" and theirs and theirs.ratio.value * _AS_BAD <= ours.ratio.value:
        verdict = "pass"
        slow = f"the engine starts as slowly without speculation ({theirs.ratio.value:.2f}x its warm speed)"
        findings = [Finding(code="slow_start", summary=slow, arm="both")]
    if verdict == "inconclusive":
        summary += "; the warm requests vary too much to tell, so use a quieter machine or a larger output_tokens"
    advice = "Send warm-up requests before a server takes traffic, or keep its compile caches between boots."
    seen = f"a cold phase at {_surely_caught(ours, theirs, limits):.2f} of the warm speed"
    details = advice if verdict == "fail" else ""
    return Judgement(verdict, summary, metrics, details, tuple(findings), tuple(warnings), detection_limit=seen)


def _surely_caught(ours: _Timings, theirs: _Timings | None, limits: ColdStartSettings) -> float:
    """A ratio that neither reaches the floor nor is excused by the baseline, even with luck."""
    excused = [ours.ratio.clearly_under(_AS_BAD * theirs.ratio.low)] if theirs else []
    return SLOWER_BOOT * min([ours.ratio.clearly_under(limits.min_ratio), *excused])


def _warnings(ours: _Timings, theirs: _Timings, limits: ColdStartSettings) -> list[Finding]:
    warnings = []
    if ours.slowest_first_token_ms - theirs.slowest_first_token_ms > limits.max_ttft_delay_ms:
        summary = f"a cold first token took {ours.slowest_first_token_ms:.0f} ms, "
        summary += f"against the baseline's {theirs.slowest_first_token_ms:.0f} ms"
        warnings.append(warning("slow_first_token", summary))
    if ours.spread >= _UNSTEADY:
        summary = f"cold timings are unsteady: the slowest request took {ours.spread:.1f}x as long as the fastest"
        summary += f" (baseline {theirs.spread:.1f}x)" if theirs.warm else ""
        warnings.append(warning("unsteady_start", summary))
    return warnings
