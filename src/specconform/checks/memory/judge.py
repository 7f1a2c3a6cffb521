"""The server survives its highest concurrency, inside the operator's ceiling."""

from collections.abc import Iterator, Sequence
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
from specconform.checks._shared.violations import Violation, baseline_excuses, decide
from specconform.checks.memory import pressure_judge
from specconform.checks.memory.evidence import Ladder, Load, Rung
from specconform.checks.memory.settings import MemorySettings

_ENDED_EARLY = "lost_text.under_load"
CODES = (_ENDED_EARLY, "over_ceiling.peak", "over_ceiling.cost", *pressure_judge.CODES)


def stays_under_ceiling(arms: Arms[Ladder, Ladder], limits: MemorySettings) -> Judgement:
    ladder, fault = arms.speculative.evidence, arms.speculative.fault
    if ladder is None or not ladder.rungs or (not arms.speculative.finished and not ladder.rungs[-1].tainted):
        return cut_short(arms.speculative)
    climbed = _judge_ladder(arms, ladder, fault, limits)
    pressed = pressure_judge.under_pressure(ladder, arms.baseline.evidence, limits)
    known = {finding.code for finding in climbed.findings}
    violations = [each for each in pressed.violations if each.code not in known]
    early = _ending_early(ladder, arms.baseline.evidence)
    found = decide(CODES, [*violations, *_lost_text(early)], "", {}, "", None)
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
    concurrency = min(each.traffic.concurrency for each in (*early, *(own for own in ladder.loads if own.kind in red)))
    unclear = climbed.summary if climbed.verdict != "pass" else None
    return replace(judgement, verdict="fail", summary=found.summary, concurrency=concurrency, unclear=unclear)


def _ending_early(ours: Ladder, theirs: Ladder | None) -> list[Rung | Load]:
    """None if the baseline's replies end early too: some engines stop at certain tokens whatever a request says."""

    def tally(sent: Sequence[Rung | Load]) -> tuple[int, int]:
        return sum(len(each.ended_early) for each in sent), sum(len(each.traffic.replies) for each in sent)

    rungs, loads = (theirs.rungs, theirs.loads) if theirs else ((), ())
    unserved = {load.kind for load in loads if load.fault}
    own: list[Rung | Load] = [*ours.rungs, *(load for load in ours.loads if load.kind not in unserved)]
    return [] if baseline_excuses(*tally(own), *tally([*rungs, *loads])) else [each for each in own if each.ended_early]


def _lost_text(early: Sequence[Rung | Load]) -> Iterator[Violation]:
    for each in early:
        replies, count = each.traffic.replies, len(each.ended_early)
        reply = next(reply for reply in replies if reply.prompt_id in each.ended_early)
        place = pressure_judge.place(each) if isinstance(each, Load) else f"at concurrency {each.traffic.concurrency}"
        summary = (
            f"{place}, {count} of {len(replies)} replies that had to run to their limit ended early, such as "
            f"{reply.prompt_id} after {reply.count} of {reply.max_tokens} tokens, with finish reason {reply.finish}"
        )
        yield Violation(_ENDED_EARLY, summary, count=count, of=sum(len(own.traffic.replies) for own in early))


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
