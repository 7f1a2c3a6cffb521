"""Acceptance, speed and memory stay level as a server ages, and no tool call is lost under load."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from specconform._evidence.run import Arms
from specconform._evidence.traffic import SpecDecodeCounts, total
from specconform._evidence.verdict import Metrics
from specconform.checks._shared.contention import CONTENTION, disturbed_timings
from specconform.checks._shared.judgement import Judgement, cut_short, no_baseline, unproven
from specconform.checks._shared.statistics import DETECTION, detectable_rate
from specconform.checks._shared.violations import Violation, conclude
from specconform.checks.soak import tool_chats
from specconform.checks.soak.evidence import Soak

CODES = (tool_chats.LOST, tool_chats.BROKEN, tool_chats.EMPTY, "memory_leak", "decay.acceptance", "decay.speed")
_FEWEST_ROUNDS = 12
_MAX_ACCEPTANCE_DROP = 0.2
_MAX_SPEED_DROP = 0.3
_MAX_GROWTH = 2**18  # bytes a request
_FALSE_ALARMS = 1e-3 / 4
_MOST_POINTS = 500
_SURE = NormalDist().inv_cdf(DETECTION)
# A cache that fills by design may hold the drafter's state too, which is no larger than the target's.
_AS_BAD = {"speed": 1.25, "memory": 2.25}
_CODE_BY_KIND = {"acceptance": "decay.acceptance", "speed": "decay.speed", "memory": "memory_leak"}


@dataclass(frozen=True)
class Trend:
    name: str
    change: float  # for the worse
    limit: float
    margin: float  # by which the change could have been misjudged
    steady: bool  # whether it is more than the scatter of the rounds explains
    wording: str

    @property
    def exceeds(self) -> bool:
        return self.change > self.limit


def trends(soak: Soak) -> list[Trend]:
    if len(soak.rounds) < _FEWEST_ROUNDS:
        return []
    accepted = [each.drafts.accepted / max(each.tokens, 1) if each.drafts else 0 for each in soak.rounds]
    speeds = [each.tokens / each.seconds for each in soak.rounds]
    pools = {"memory": [r.memory for r in soak.rounds], "host memory": [r.host_memory for r in soak.rounds]}
    growths = (_growth(label, readings, soak.rounds[0].requests) for label, readings in pools.items())
    return [
        _drop("acceptance", accepted, _MAX_ACCEPTANCE_DROP, "drafts accepted a token"),
        _drop("speed", speeds, _MAX_SPEED_DROP, "tokens/s"),
        max(growths, key=lambda trend: trend.change),
    ]


def has_trend_to_explain(soak: Soak) -> bool:
    return any(trend.exceeds and trend.name in _AS_BAD for trend in trends(soak))


def needs_baseline(soak: Soak) -> bool:
    return has_trend_to_explain(soak) or tool_chats.in_doubt(soak.tool_chats)


def stays_level(arms: Arms[Soak, Soak]) -> Judgement:
    if (soak := arms.speculative.complete) is None:
        return cut_short(arms.speculative)
    if needs_baseline(soak) and arms.baseline.complete is None:
        return no_baseline(arms.baseline)
    baseline = arms.baseline.complete or Soak(rounds=())
    calls, chats = tool_chats.against_baseline(soak.tool_chats, baseline.tool_chats), tool_chats.sent(soak.tool_chats)
    drafts, requests = total(each.drafts for each in soak.rounds), sum(each.requests for each in soak.rounds)
    metrics: Metrics = {"rounds": len(soak.rounds), "requests": requests}
    passed, smallest, violations = f"over {requests:,} requests, ", "", list[Violation]()
    unclear: str | None
    if not (ours := trends(soak)):
        unclear = f"{len(soak.rounds)} rounds are too few to show a trend, which takes {_FEWEST_ROUNDS}; raise seconds"
    elif shared := _disturbed(arms, {trend.name for trend in ours if trend.exceeds}):
        unclear, metrics = shared.summary, metrics | shared.metrics
    else:
        names = "acceptance_drop", "speed_drop", "bytes_per_request"
        metrics |= {name: round(trend.change, 3) for name, trend in zip(names, ours, strict=True)}
        violations, unclear = _wear(ours, trends(Soak(rounds=baseline.rounds[: len(soak.rounds)])))
        passed += "; ".join(trend.wording for trend in ours)
        if soak.rounds[0].host_memory and not soak.rounds[0].memory:
            passed += "; the device's memory was not read"
        acceptance, speed, memory = (trend.limit + trend.margin for trend in ours)
        smallest = f"a drop of {acceptance:.0%} in acceptance or {speed:.0%} in speed"
        smallest += f", or growth of {memory / 2**20:.2f} MiB a request" if soak.rounds[0].memory else ""
    left_out = [f"tool chats ({soak.no_tool_chats})"] if soak.no_tool_chats else []
    if chats:
        called = chats - sum(len(each.incomplete) for each in soak.tool_chats)
        metrics |= {"tool_chats": chats, "tool_calls": called}
        passed += f"; {called:,} of {chats:,} concurrent tool chats made their call"
        smallest += f", or a lost call in {detectable_rate(called)} chats"
        counted = [each.drafts for each in soak.tool_chats if each.drafts]
        if reason := unproven(sum(counted, SpecDecodeCounts()) if counted else None):
            left_out.append(f"tool chats with speculation ({reason})")
    found, warnings = [*calls.violations, *violations], calls.warnings
    return conclude(
        CODES, found, drafts, passed, metrics, smallest, left_out=left_out, unclear=unclear, warnings=warnings
    )


def _disturbed(arms: Arms[Soak, Soak], exceeding: set[str]) -> Judgement | None:
    """Any other work can slow a server, but only work on its GPU shows as its memory."""
    shared = disturbed_timings(arms.speculative, arms.baseline)
    on_the_gpu = shared is not None and shared.metrics[CONTENTION] in ("gpu", "gpu_error")
    return shared if "speed" in exceeding or ("memory" in exceeding and on_the_gpu) else None


def _wear(ours: Sequence[Trend], theirs: Sequence[Trend]) -> tuple[list[Violation], str | None]:
    """Also returns why there can be no pass, if a trend is too unsteady to fail."""
    bad = [trend for trend in ours if trend.exceeds]
    excused = {trend.name: _AS_BAD.get(trend.name, 0) * trend.change for trend in theirs}
    own = [trend for trend in bad if trend.change <= excused.get(trend.name, 0)]
    violations = [
        Violation(_CODE_BY_KIND[trend.name], trend.wording, kind=trend.name, in_baseline=trend in own)
        for trend in bad
        if trend.steady or trend in own
    ]
    unsure = [trend.wording for trend in bad if not trend.steady and trend not in own]
    return violations, f"{unsure[0]}, but the rounds vary too much to be sure; raise seconds" if unsure else None


def _drop(name: str, values: Sequence[float], limit: float, unit: str) -> Trend:
    third = len(values) // 3
    first, last = float(np.mean(values[:third])), float(np.mean(values[-third:]))
    wording = f"{name} went from {first:.3g} to {last:.3g} {unit}"
    margin = _SURE * math.sqrt(2 * np.var(values) / third) / first if first else 0
    return Trend(name, 1 - last / first if first else 0, limit, margin, _rises([-value for value in values]), wording)


def _growth(label: str, readings: Sequence[int], requests: int) -> Trend:
    """Pools and caches fill at first and then stop, so each of the last two thirds has to grow."""
    memory, third = np.array(readings, float) / requests, len(readings) // 3
    slopes = (np.polyfit(np.arange(len(part)), part, 1)[0] for part in np.array_split(memory, 3)[1:])
    growth = max(0.0, float(min(slopes)))
    margin = _SURE * float(np.std(np.diff(memory[third:]))) * math.sqrt(6 / third**3)
    wording = f"{label} grew by {growth / 2**20:.2f} MiB a request" if any(readings) else "memory could not be read"
    return Trend("memory", growth, _MAX_GROWTH, margin, _rises(readings), wording)


def _rises(values: Sequence[float]) -> bool:
    """The Mann-Kendall test, on means of neighbouring rounds if there are many."""
    points = np.array([part.mean() for part in np.array_split(np.asarray(values), min(len(values), _MOST_POINTS))])
    count, score = len(points), np.triu(np.sign(points[None, :] - points[:, None])).sum()
    deviation = math.sqrt(count * (count - 1) * (2 * count + 5) / 18)
    return bool(score - 1 > NormalDist().inv_cdf(1 - _FALSE_ALARMS) * deviation)
