"""Speculation makes the server faster than its baseline, or than another draft."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from specconform._evidence.run import Arms, Recording, load_name
from specconform._evidence.traffic import Reply, total
from specconform._evidence.verdict import Finding, Metrics
from specconform._matrix.checks import for_workload
from specconform._matrix.matrix import Case
from specconform.checks._shared import serving
from specconform.checks._shared.contention import CONTENTION, after_a_slow_boot, disturbed_timings
from specconform.checks._shared.judgement import Judgement, cut_short, draft_metrics, no_baseline, untested, warning
from specconform.checks._shared.statistics import SLOWER_BOOT, Estimate, loops, ratio_of_rates, ratio_of_sums
from specconform.checks.acceptance.judge import LOOPING_SHARE
from specconform.checks.memory.settings import MemorySettings
from specconform.checks.speedup import breakdown
from specconform.checks.speedup.evidence import LONG_PROMPTS, LongPrompts, Speeds, SpeedSample
from specconform.checks.speedup.settings import SpeedupSettings

CODES = ("low_speedup",)
_FEWEST_BLOCKS = 3
_HARMLESS_LAG_SECONDS = 0.005
_HARMLESS_LAG_SHARE = 0.02  # of a request's time


class Block(NamedTuple):
    tokens: int
    seconds: float


def blocks(replies: Sequence[Reply], concurrency: int) -> list[Block]:
    """Concurrent requests have correlated timings, so they count as one sample, as do the turns of conversations.

    Their own seconds are summed. With a fixed number in flight, tokens over that sum is in proportion to throughput,
    and is not skewed while the final requests of a round drain.
    """
    together = concurrency * max((reply.turn for reply in replies), default=1)
    size = max(1, min(together, len(replies) // _FEWEST_BLOCKS))
    parts = [replies[start : start + size] for start in range(0, len(replies), size)]
    return [Block(sum(reply.count for reply in part), sum(reply.seconds for reply in part)) for part in parts]


def relative_margin(sample: SpeedSample) -> float:
    """Half the interval of one server's speed, as a share of it."""
    rate = ratio_of_sums(*zip(*blocks(sample.replies, sample.concurrency), strict=True))
    return (rate.high - rate.value) / max(rate.value, 1e-9)


def deciding(arms: Arms[Speeds, Speeds], workload: str, concurrency: int) -> SpeedSample | None:
    """The second boot's sample, if the first was too slow."""
    return _sample(arms.second_boot, workload, concurrency) or _sample(arms.speculative, workload, concurrency)


def to_confirm(arms: Arms[Speeds, Speeds], case: Case, loads: Sequence[tuple[str, int]]) -> list[tuple[str, int]]:
    """Timings vary from boot to boot, so what was too slow is timed again before it turns the gate red."""
    judgements = {load: _judge(arms, arms.speculative, case, *load) for load in loads}
    return [load for load, f in judgements.items() if f.verdict == "fail" and "speedup" in f.metrics and not f.advisory]


def pays_off(arms: Arms[Speeds, Speeds], case: Case, workload: str, concurrency: int) -> Judgement:
    judgement = _over_both_boots(arms, case, workload, concurrency)
    ladder = arms.speculative.evidence.long_prompts if arms.speculative.evidence else None
    return (
        _with_long_prompts(judgement, arms, ladder)
        if ladder and (ladder.workload, 1) == (workload, concurrency)
        else judgement
    )


def _with_long_prompts(judgement: Judgement, arms: Arms[Speeds, Speeds], ours: LongPrompts) -> Judgement:
    if not ours.finished:
        broken = cut_short(arms.speculative)
        summary = f"on long prompts, {broken.summary}"
        return replace(broken, summary=summary, metrics=judgement.metrics | broken.metrics, left_out=judgement.left_out)
    theirs = (arms.baseline.evidence and arms.baseline.evidence.long_prompts) or LongPrompts(workload=ours.workload)
    left_out = (*judgement.left_out, *ours.left_out)
    if disturbed_timings(arms.speculative, arms.baseline, load=LONG_PROMPTS):
        return replace(judgement, left_out=(*left_out, "speed on long prompts (the timings were disturbed)"))
    lacking = (length for length in ours.by_length if length not in theirs.by_length)
    left_out += tuple(f"speed on prompts of {length:,} tokens (the baseline did not serve them)" for length in lacking)
    metrics, slow = breakdown.of_long_prompts(ours, theirs)
    warnings = (*judgement.warnings, *(slow if judgement.verdict != "fail" else ()))
    return replace(judgement, metrics=judgement.metrics | metrics, warnings=warnings, left_out=left_out)


def _over_both_boots(arms: Arms[Speeds, Speeds], case: Case, workload: str, concurrency: int) -> Judgement:
    first = _judge(arms, arms.speculative, case, workload, concurrency)
    if not arms.second_boot or not _sample(arms.second_boot, workload, concurrency):
        return first
    second = _judge(arms, arms.second_boot, case, workload, concurrency)
    if first.verdict != "fail":
        # That boot was to confirm a drop since the approved run, and `regression` reads its timings.
        return second if CONTENTION in second.metrics else first
    return after_a_slow_boot(second, first.metrics.get("versus_ratio", first.metrics["speedup"]))


def _sample(recording: Recording[Speeds] | None, workload: str, concurrency: int) -> SpeedSample | None:
    return recording.evidence.of(workload, concurrency) if recording and recording.evidence else None


def _judge(arms: Arms[Speeds, Speeds], boot: Recording[Speeds], case: Case, name: str, concurrency: int) -> Judgement:
    if (ours := _sample(boot, name, concurrency)) is None:
        refusal = boot.evidence.refused.get(load_name(name, concurrency)) if boot.evidence else None
        return cut_short(Recording(fault=refusal) if refusal else boot)
    judgement = _compare(arms, boot, ours, case)
    gated = _is_gated(case, name, concurrency, arms.server.prompt_sets[name].random)
    first = _sample(arms.speculative, name, concurrency) or ours
    notes = (*first.left_out, *(note for traffic in ours.rounds for note in traffic.left_out), *judgement.left_out)
    return replace(
        judgement,
        advisory=not gated and judgement.verdict != "error",
        warnings=(*judgement.warnings, *_caveats(ours, case)),
        left_out=tuple(dict.fromkeys(notes)),
    )


def _caveats(sample: SpeedSample, case: Case) -> Iterator[Finding]:
    reached = max(map(serving.reached, sample.rounds))
    streamed = all(reply.chunks or not reply.count for reply in sample.replies)
    if streamed and reached < case.settings(MemorySettings).min_reached * sample.concurrency:
        ran = f"only {reached} of {sample.concurrency} requests ran at once"
        yield warning("queueing", f"{ran}, so these numbers describe concurrency {reached}")
    if (looping := sum(loops(reply.tokens) for reply in sample.replies)) > LOOPING_SHARE * len(sample.replies):
        summary = f"{looping} of {len(sample.replies)} replies run on into a loop, which inflates the speed-up"
        yield warning("looping_replies", summary, looping, len(sample.replies))


def _is_gated(case: Case, workload: str, concurrency: int, random: bool) -> bool:
    limits = case.settings(SpeedupSettings)
    if limits.gate_up_to is not None:
        return concurrency <= limits.gate_up_to
    if "level" in limits.model_fields_set or limits.versus or for_workload(limits.min_ratio, workload):
        return True
    return concurrency == 1 and case.device == "gpu" and not case.is_prompt_lookup and not random


def _compare(arms: Arms[Speeds, Speeds], recording: Recording[Speeds], ours: SpeedSample, case: Case) -> Judgement:
    limits, load = case.settings(SpeedupSettings), (ours.workload, ours.concurrency)
    floor = for_workload(limits.min_ratio, ours.workload) or 1.0
    drafts = total(traffic.drafts for traffic in ours.rounds)
    metrics: Metrics = {"min_ratio": floor, **_own_metrics(ours), **draft_metrics(drafts)}
    if (theirs := _sample(arms.baseline, *load)) is None:
        return replace(no_baseline(arms.baseline), metrics=metrics)
    rival = _sample(arms.rival, *load)
    if arms.rival and rival is None:
        summary = f"no {limits.versus} to compare with: {cut_short(arms.rival).summary}"
        return Judgement("inconclusive", summary, metrics)
    theirs = theirs.model_copy(update={"rounds": theirs.rounds[: len(ours.rounds)]})
    metrics |= {f"baseline_{name}": value for name, value in _own_metrics(theirs).items()}
    disturbed = disturbed_timings(recording, arms.baseline, arms.rival or recording, load=load_name(*load))
    if unclear := disturbed or _unsound(ours, theirs, rival or theirs):
        return replace(unclear, metrics=metrics | unclear.metrics)
    if (reason := untested(drafts)) and not (drafts and case.is_prompt_lookup):
        return Judgement("inconclusive", reason, metrics)
    parts, warnings = breakdown.of_sample(ours, theirs)
    no_hits = breakdown.has_turns(ours) and metrics.get("baseline_cache_hit_rate") == 0
    judgement = _against_floor(ours, theirs, rival, case, metrics | parts)
    left_out = ("conversations on the prefix cache (the baseline had no hits)",) * no_hits
    return replace(judgement, warnings=tuple(warnings), left_out=left_out)


def _against_floor(
    ours: SpeedSample, theirs: SpeedSample, rival: SpeedSample | None, case: Case, metrics: Metrics
) -> Judgement:
    limits = case.settings(SpeedupSettings)
    floor, ratio = for_workload(limits.min_ratio, ours.workload) or 1.0, _paired(ours, theirs)
    metrics = {"speedup": round(ratio.value, 3), "speedup_interval": ratio.interval, **metrics}
    metrics |= {} if case.is_prompt_lookup else _break_even(ours, theirs)
    against = "the baseline"
    if rival:
        ratio, against = _paired(ours, rival), str(limits.versus)
        metrics |= {"versus": against, "versus_ratio": round(ratio.value, 3), "versus_ratio_interval": ratio.interval}
    summary = f"{ratio} times the speed of {against}, floor {floor:g}; {len(ours.replies)} requests"
    summary += f", {share:.0%} of whose tokens were thinking" if (share := metrics.get("thinking_share")) else ""
    verdict = ratio.at_least(floor)
    if verdict == "pass" and not metrics["proposed"]:
        return Judgement("skipped", f"{case.draft.method} found nothing to copy, yet it ran at {summary}", metrics)
    if verdict == "fail":
        slow = Finding(code="low_speedup", summary=f"too slow: {summary}")
        return Judgement("fail", slow.summary, metrics, _remedy(metrics, case), (slow,))
    if verdict == "inconclusive":
        summary = f"too close to the floor to call; use a larger profile or more requests: {summary}"
    seen = f"{SLOWER_BOOT * ratio.clearly_under(floor):.2f} times the speed of {against}"
    return Judgement(verdict, summary, metrics, detection_limit=seen)


def _paired(ours: SpeedSample, theirs: SpeedSample) -> Estimate:
    both = min(len(ours.replies), len(theirs.replies))
    return ratio_of_rates(*(blocks(sample.replies[:both], sample.concurrency) for sample in (ours, theirs)))


def _own_metrics(sample: SpeedSample) -> Metrics:
    drafts = total(traffic.drafts for traffic in sample.rounds)
    return {
        "requests": len(sample.replies),
        "reached": max(map(serving.reached, sample.rounds)),
        **serving.table(sample.rounds),
        "accept_length": round(1 + drafts.accepted / drafts.steps, 3) if drafts and drafts.steps else None,
        "client_lag_ms": round(1000 * _lag(sample), 2),
        **({} if (hits := breakdown.hit_rate(sample.rounds)) is None else {"cache_hit_rate": hits}),
        **({"thinking_share": round(share, 3)} if (share := serving.thinking_share(sample.replies)) else {}),
    }


def _lag(sample: SpeedSample) -> float:
    return sum(each.client_lag * each.seconds for each in sample.rounds) / sum(each.seconds for each in sample.rounds)


def _unsound(ours: SpeedSample, baseline: SpeedSample, rival: SpeedSample) -> Judgement | None:
    if any(traffic.drafts and traffic.drafts.proposed for traffic in baseline.rounds):
        return Judgement("inconclusive", "the baseline drafted tokens too, so it is no baseline")
    for sample in ours, baseline, rival:
        if any(a.prompt_id != b.prompt_id for a, b in zip(ours.replies, sample.replies, strict=False)):
            return Judgement("inconclusive", "the servers were not sent the same prompts; record the run again")
        if len(sample.replies) < _FEWEST_BLOCKS:
            summary = f"only {len(sample.replies)} requests fitted into the workload's seconds; raise them"
            return Judgement("inconclusive", summary)
        request = sum(reply.seconds for reply in sample.replies) / len(sample.replies)
        if (lag := _lag(sample)) > max(_HARMLESS_LAG_SECONDS, _HARMLESS_LAG_SHARE * request):
            summary = f"the load client lagged by {1000 * lag:.0f} ms, which skews the timings; give it a free core"
            return Judgement("inconclusive", summary)
    return None


def _break_even(ours: SpeedSample, theirs: SpeedSample) -> Metrics:
    """A step that costs as much as n baseline tokens must yield n tokens, so n is the break-even accept length."""
    drafts = total(traffic.drafts for traffic in ours.rounds)
    decoded = [[serving.decoding(reply) for reply in sample.replies] for sample in (ours, theirs)]
    if not drafts or not drafts.steps or not all(any(seconds for _, seconds in each) for each in decoded):
        return {}
    cost = (1 + drafts.accepted / drafts.steps) / ratio_of_rates(*decoded).value
    rate = max(0, cost - 1) * drafts.steps / drafts.proposed
    return {
        "accept_rate": round(drafts.accepted / drafts.proposed, 4),
        "break_even_length": round(cost, 3),
        "break_even_rate": round(rate, 4),
    }


def _remedy(metrics: Metrics, case: Case) -> str:
    if "versus" in metrics:
        return f"Deploy {metrics['versus']} instead."
    match metrics.get("ttft_speedup"), metrics.get("decode_speedup"):
        case float(ttft), float(decode) if ttft < 1 < decode:
            slower = f"It decodes at {decode:.2f} times the baseline's speed, but waits {1 / ttft:.2f} times as long"
            return f"{slower} for the first token: compare the cache hit rates, and the drafter's cost on prompts."
    cost, length = metrics.get("break_even_length"), metrics["accept_length"]
    if not isinstance(cost, float) or not isinstance(length, float) or cost <= length:
        return "Try another k or drafter, or serve this traffic without speculation."
    costs = f"A step costs as much as {cost:.2f} baseline tokens"
    if cost > case.k + 1:
        return f"{costs}, and yields at most {case.k + 1}: use a cheaper drafter, or none."
    return f"{costs}, and yields {length:.2f}: try a smaller k or a better drafter."
