"""The server survives its highest concurrency, inside the operator's ceiling."""

from collections.abc import Iterator
from dataclasses import replace

from specconform._base.wording import size
from specconform._evidence.run import NOT_READ, Arms, Fault
from specconform._evidence.traffic import total
from specconform._evidence.verdict import Finding, Metrics
from specconform._matrix import codes
from specconform.checks._shared.contention import contention_metrics
from specconform.checks._shared.judgement import Judgement, cut_short, draft_metrics, no_baseline, untested, warning
from specconform.checks._shared.serving import reached
from specconform.checks._shared.statistics import detectable_rate
from specconform.checks._shared.violations import decide
from specconform.checks.memory import pressure_judge
from specconform.checks.memory.evidence import Ladder, Rung
from specconform.checks.memory.settings import MemorySettings

CODES = ("over_ceiling.peak", "over_ceiling.cost", *pressure_judge.CODES)


def stays_under_ceiling(arms: Arms[Ladder, Ladder], limits: MemorySettings) -> Judgement:
    ladder, fault = arms.speculative.evidence, arms.speculative.fault
    if ladder is None or not ladder.rungs or (not arms.speculative.finished and not ladder.rungs[-1].tainted):
        return cut_short(arms.speculative)
    climbed = _judge_ladder(arms, ladder, fault, limits)
    pressed = pressure_judge.under_pressure(ladder, arms.baseline.evidence, limits)
    known = {finding.code for finding in climbed.findings}
    violations = [each for each in pressed.violations if each.code not in known]
    found = decide(CODES, violations, "", {}, "", None)
    findings = *climbed.findings, *found.findings
    judgement = replace(
        climbed,
        metrics=climbed.metrics | pressed.metrics,
        findings=tuple(sorted(findings, key=lambda each: (not each.is_red, codes.place_among(CODES, each.code)))),
        details="\n\n".join(filter(None, [climbed.details, found.details])),
        warnings=(*climbed.warnings, *pressed.warnings),
        left_out=tuple(pressed.left_out),
    )
    if found.verdict != "fail":
        return replace(judgement, summary=climbed.summary + pressed.survived * (climbed.verdict == "pass"))
    if climbed.verdict == "fail":
        return replace(judgement, summary=f"{climbed.summary}; {found.summary}")
    red = {each.scope for each in violations if not each.in_baseline}
    concurrency = min(load.traffic.concurrency for load in ladder.loads if load.kind in red)
    unclear = climbed.summary if climbed.verdict != "pass" else None
    return replace(judgement, verdict="fail", summary=found.summary, concurrency=concurrency, unclear=unclear)


def _judge_ladder(arms: Arms[Ladder, Ladder], ladder: Ladder, fault: Fault | None, limits: MemorySettings) -> Judgement:
    theirs = arms.baseline.evidence
    baseline = {rung.traffic.concurrency: rung for rung in theirs.rungs} if theirs else {}
    problems = [list(_problems(rung, baseline.get(rung.traffic.concurrency), limits, fault)) for rung in ladder.rungs]
    first_bad = next((index for index, found in enumerate(problems) if found), len(problems))
    safe = ladder.rungs[first_bad - 1].traffic.concurrency if first_bad else None
    metrics = _metrics(arms, ladder, baseline, limits) | {"highest_safe_concurrency": safe}
    top, reason = ladder.rungs[-1], untested(total(rung.traffic.drafts for rung in ladder.rungs if not rung.tainted))
    if first_bad < len(problems):
        lowest = {finding.code: finding for found in reversed(problems) for finding in found}
        findings = sorted(lowest.values(), key=lambda finding: codes.place_among(CODES, finding.code))
        summary = "; ".join(finding.summary for finding in findings)
        summary += f"; the highest safe concurrency is {safe}" if safe else "; no concurrency is safe"
        concurrency, details = ladder.rungs[first_bad].traffic.concurrency, cut_short(arms.speculative).details
        unclear = reason if safe or not (top.tainted or top.traffic.failed) else None
        return Judgement("fail", summary, metrics, details, tuple(findings), concurrency=concurrency, unclear=unclear)
    if reason:
        return Judgement("inconclusive", reason, metrics)
    peak = max(rung.peak for rung in ladder.rungs)
    if ladder.source.startswith(NOT_READ):
        summary = f"it served concurrency {safe}, but memory was {ladder.source}"
        return Judgement("inconclusive", f'{summary}; fix that, or set checks.memory.level = "warn"', metrics)
    if peak == 0:
        summary = f"{ladder.source} shows no memory in use; is the server on this device?"
        return Judgement("inconclusive", summary, metrics)
    cost = _cost(top, baseline.get(top.traffic.concurrency))
    if cost is None and limits.max_over_baseline is not None:
        if not arms.baseline.finished:
            return replace(no_baseline(arms.baseline), metrics=metrics)
        unread = theirs and theirs.source.startswith(NOT_READ) and f"memory was {theirs.source}"
        cause = unread or f"requests failed at concurrency {max(baseline)}"
        return Judgement("inconclusive", f"max_over_baseline cannot be judged: the baseline's {cause}", metrics)
    summary = f"safe up to concurrency {safe}: peak {size(peak)} ({ladder.source})"
    summary += f", with max_sequences at {ladder.capped_at}" if ladder.capped_at else ""
    summary += "" if limits.max_peak is None else f", ceiling {size(limits.max_peak)}"
    summary += "" if cost is None else f", {size(abs(cost))} {'over' if cost >= 0 else 'under'} the baseline"
    seen = f"{detectable_rate(len(top.traffic.replies))} requests failing at concurrency {safe}"
    return Judgement("pass", summary, metrics, warnings=tuple(_warnings(arms, ladder, limits)), detection_limit=seen)


def _cost(rung: Rung, baseline: Rung | None) -> int | None:
    return None if baseline is None or baseline.tainted or not baseline.peak else rung.peak - baseline.peak


def _problems(rung: Rung, baseline: Rung | None, limits: MemorySettings, fault: Fault | None) -> Iterator[Finding]:
    failed, at = rung.traffic.failed, f"at concurrency {rung.traffic.concurrency}"
    too = "; the baseline failed there too" if baseline and (baseline.tainted or baseline.traffic.failed) else ""
    if rung.tainted:
        summary = f"{at}, with {len(rung.traffic.replies) - len(failed)} of {rung.planned} requests done"
        code = codes.FAULT_CODES.get(fault.kind, "crash") if fault else "crash"
        yield Finding(code=code, summary=summary + (f": {fault.message}" if fault else "") + too)
        return
    if failed:
        summary = f"{at}, {len(failed)} of {rung.planned} requests failed ({failed[0].error}){too}"
        yield Finding(code="request_failed", summary=summary, count=len(failed), of=rung.planned)
    if limits.max_peak is not None and rung.peak > limits.max_peak:
        summary = f"{at}, the peak of {size(rung.peak)} is over max_peak ({size(limits.max_peak)})"
        yield Finding(code="over_ceiling.peak", summary=summary)
    cost = _cost(rung, baseline)
    if limits.max_over_baseline is not None and cost is not None and cost > limits.max_over_baseline:
        summary = f"{at}, speculation costs {size(cost)}, over max_over_baseline ({size(limits.max_over_baseline)})"
        yield Finding(code="over_ceiling.cost", summary=summary)


def _kv_tokens(arms: Arms[Ladder, Ladder]) -> list[int | None]:
    servers = arms.server, arms.baseline_server
    return [server.settings.kv_tokens if server and server.settings else None for server in servers]


def _kv_loss(arms: Arms[Ladder, Ladder]) -> float | None:
    ours, theirs = _kv_tokens(arms)
    return round(1 - ours / theirs, 4) if ours is not None and theirs else None


def _metrics(arms: Arms[Ladder, Ladder], ladder: Ladder, baseline: dict[int, Rung], limits: MemorySettings) -> Metrics:
    rungs, top = ladder.rungs, ladder.rungs[-1]
    theirs = baseline.get(top.traffic.concurrency)
    preemptions = [rung.traffic.preemptions for rung in rungs if rung.traffic.preemptions is not None]
    return {
        "source": ladder.source,
        "peak_bytes": max(rung.peak for rung in rungs),
        "idle_bytes": ladder.idle,
        "baseline_peak_bytes": theirs.peak if theirs else None,
        "over_baseline_bytes": _cost(top, theirs),
        "max_peak_bytes": limits.max_peak,
        "least_free_bytes": min(rung.least_free for rung in rungs),
        "kv_tokens": _kv_tokens(arms)[0],
        "baseline_kv_tokens": _kv_tokens(arms)[1],
        "kv_loss": _kv_loss(arms),
        "preemptions": sum(preemptions) if preemptions else None,
        "ladder": [rung.traffic.concurrency for rung in rungs],
        **({"ladder_top": ladder.top} if ladder.capped_at else {}),
        "ladder_reached": [reached(rung.traffic) for rung in rungs],
        "ladder_peak_bytes": [rung.peak for rung in rungs],
        "ladder_tokens_per_s": [round(rung.traffic.throughput, 1) for rung in rungs],
        "ladder_done": [len(rung.traffic.replies) - len(rung.traffic.failed) for rung in rungs],
        "ladder_planned": [rung.planned for rung in rungs],
        "tainted_concurrency": top.traffic.concurrency if top.tainted else None,
        **draft_metrics(total(rung.traffic.drafts for rung in rungs if not rung.tainted)),
        **contention_metrics(arms.speculative),
    }


def _warnings(arms: Arms[Ladder, Ladder], ladder: Ladder, limits: MemorySettings) -> Iterator[Finding]:
    if not arms.baseline.finished:
        yield warning("no_baseline", no_baseline(arms.baseline).summary)
    if (loss := _kv_loss(arms)) is not None and loss > limits.max_kv_loss:
        ours, theirs = _kv_tokens(arms)
        yield warning("kv_loss", f"speculation costs {loss:.0%} of the KV capacity: {ours:,} tokens against {theirs:,}")
    if preempting := next((rung.traffic for rung in ladder.rungs if rung.traffic.preemptions), None):
        yield warning("preemption", f"{preempting.preemptions} preemptions at concurrency {preempting.concurrency}")
    top = ladder.rungs[-1].traffic
    if reached(top) < limits.min_reached * top.concurrency:
        yield warning("queueing", f"the server ran at most {reached(top)} of {top.concurrency} requests at once")
    if arms.speculative.foreign_pids:
        yield warning("contention", f"another process was on the GPU ({', '.join(arms.speculative.foreign_pids)})")
