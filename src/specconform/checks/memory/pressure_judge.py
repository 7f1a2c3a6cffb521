"""Under pressure the server stays up, serves every request, and has as many drafts accepted as without it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from specconform._base.wording import size
from specconform._evidence.verdict import Finding, Metrics
from specconform._matrix.codes import FAULT_CODES, with_triggers
from specconform.checks._shared.judgement import log_of, warning
from specconform.checks._shared.violations import Violation, attribute
from specconform.checks.drafting.judge import collapsed
from specconform.checks.memory.evidence import LAST_LOADS, Ladder, Load, LoadKind
from specconform.checks.memory.settings import MemorySettings

CODES = with_triggers("acceptance_collapse", "long_prompts_together", "chunk_edge", "kv_pressure", "under_load")
_TRIGGERS: dict[LoadKind, str] = {
    "chunk_edge": "chunk_edge",
    "together": "long_prompts_together",
    "beside_decoding": "long_prompts_together",
    "after_load": "under_load",
}
_WORDING: dict[LoadKind, str] = {
    "chunk_edge": "on a prompt of {longest:,} tokens, at the edge of a prefill chunk",
    "together": "on two prompts of {longest:,} tokens at once",
    "beside_decoding": "on a prompt of {longest:,} tokens beside requests that decode",
    "nearly_full": "with the KV cache nearly full, at {tokens:,} tokens",
    "overfull": "with {tokens:,} tokens in flight, more than the KV cache holds",
    "preempting": "with {tokens:,} tokens in flight, more than the KV cache holds",
    "afterwards": "after the KV cache was full",
    "after_load": "after the loads",
}


@dataclass(frozen=True)
class UnderPressure:
    violations: list[Violation]  # the scope of each is its load's kind
    metrics: Metrics
    left_out: list[str]
    survived: str  # for the summary of a pass
    warnings: Sequence[Finding] = ()


def under_pressure(ours: Ladder, theirs: Ladder | None, limits: MemorySettings) -> UnderPressure:
    if ours.pressure is None:
        return UnderPressure([], {}, [], "")
    loads, baselines = ours.loads, theirs.loads if theirs else ()
    # However a server ends under a load, the baseline's end under it has the same cause.
    lethal = {load.kind for load in baselines if load.fatal}
    failures = [
        replace(each, in_baseline=each.in_baseline or each.scope in lethal)
        for each in attribute(_failures(loads), _failures(baselines))
    ]
    violations = [*failures, *(each for load in loads for each in _over_ceiling(load, limits))]
    warnings: list[Finding] = []
    for load in loads:
        if ours.pressure.adaptive and (load.traffic.concurrency > 1 or load.kind == "after_load"):
            warnings += (warning(each.code, f"{each.summary}, which the flags allow") for each in _collapse(load))
        else:
            violations += _collapse(load)
    counted = [load.traffic.preemptions for load in loads if load.traffic.preemptions is not None]
    metrics: Metrics = {
        "pressure_loads": " ".join(dict.fromkeys(load.kind for load in loads)),
        "pressure_peak_bytes": max((load.peak for load in loads), default=None),
        "pressure_tokens": max(map(_in_flight, loads), default=None),
        "pressure_preemptions": sum(counted) if counted else None,
    }
    served = [load for load in loads if not load.fault]
    survived = [f"two prompts of {_longest(load):,} tokens at once" for load in served if load.kind == "together"]
    survived += [f"{sum(counted):,} preemptions"] if sum(counted) else []
    survived += ["a full KV cache" for load in served if load.kind == "nearly_full"]
    left_out = [*ours.pressure.left_out, *dict.fromkeys(each for load in loads for each in _unjudged(load))]
    passed = f"; it came through {' and '.join(survived)}" * bool(survived)
    return UnderPressure(violations, metrics, left_out, passed, list({each.code: each for each in warnings}.values()))


def _longest(load: Load) -> int:
    return max((reply.prompt_tokens for reply in load.traffic.replies), default=0)


def _in_flight(load: Load) -> int:
    return sum(reply.prompt_tokens + reply.max_tokens for reply in load.traffic.replies)


def place(load: Load) -> str:
    return _WORDING[load.kind].format(longest=_longest(load), tokens=_in_flight(load))


def _failures(loads: tuple[Load, ...]) -> Iterator[Violation]:
    for load in loads:
        if fault := load.fault:
            sent = sum(len(each.traffic.replies) for each in loads if each.kind == load.kind)
            code, summary = FAULT_CODES.get(fault.kind, "request_failed"), f"{place(load)}: {fault.message}"
            count, of = (1, 1) if load.fatal else (max(1, len(load.traffic.failed)), sent)
            yield Violation(code, summary, tuple(log_of(fault).splitlines()), count=count, of=of, scope=load.kind)


def _over_ceiling(load: Load, limits: MemorySettings) -> Iterator[Violation]:
    if limits.max_peak is not None and load.peak > limits.max_peak and not load.fatal:
        summary = f"{place(load)}, the peak of {size(load.peak)} is over max_peak ({size(limits.max_peak)})"
        yield Violation("over_ceiling.peak", summary, scope=load.kind)


def _due(load: Load) -> dict[str, int]:
    """The drafts that each reply would have had accepted alone, by prompt id."""
    counts, due = {reply.prompt_id: reply.count for reply in load.traffic.replies}, dict[str, int]()
    for control in load.controls or ():
        if drafts := control.traffic.drafts:
            # An engine may count more than it delivers.
            share = min(1, drafts.accepted / max(control.traffic.replies[0].count, 1))
            due |= {name: int(share * counts[name]) for name in control.alike}
    return due


def _collapse(load: Load) -> Iterator[Violation]:
    due, replies = _due(load), load.traffic.replies
    if all(reply.drafts for reply in replies):
        pairs = [(due[r.prompt_id], r.drafts.accepted) for r in replies if r.drafts and r.prompt_id in due]
    else:  # the total also has those of the other replies, so it can only be too high
        pairs = [(sum(due.values()), load.traffic.drafts.accepted)] if load.traffic.drafts else []
    if lost := [pair for pair in pairs if collapsed(*pair)]:
        before, after = map(sum, zip(*lost, strict=True))
        control = "on a prompt inside one chunk" if load.kind == "chunk_edge" else "alone"
        without = "before" if load.kind in LAST_LOADS else control
        summary = f"acceptance collapses {place(load)}: {after:,} drafts accepted, against {before:,} {without}"
        code = f"acceptance_collapse.{_TRIGGERS.get(load.kind, 'kv_pressure')}"
        yield Violation(code, summary, count=len(lost), of=len(pairs), scope=load.kind)


def _unjudged(load: Load) -> Iterator[str]:
    if load.fatal:
        yield f"further pressure (the server ended {place(load)})"
    elif load.kind == "preempting" and load.traffic.preemptions is None:
        yield "preemption (the KV cache was overfilled, but the engine does not count preemptions)"
    elif load.kind == "preempting" and not load.traffic.preemptions:
        yield f"preemption (the engine preempted none {place(load)})"
    if load.controls is not None and not collapsed(sum(_due(load).values()), 0):
        what = "with a full KV cache" if load.kind not in _TRIGGERS else "on long prompts"
        what = place(load) if load.kind == "after_load" else what
        yield f"acceptance {what} (few drafts are accepted alone too, or the reply differs)"
