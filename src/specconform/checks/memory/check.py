"""Registers the check."""

from specconform._matrix.checks import Rank
from specconform._matrix.matrix import REPETITIVE, Case
from specconform._matrix.profiles import TIMED_TOKENS, Sizes
from specconform.checks._shared.spec import CheckSpec
from specconform.checks.memory import compare, judge, probe, report, settings
from specconform.checks.memory.evidence import Ladder


def _highest_concurrency(case: Case, sizes: Sizes) -> int:
    return 1 if case.settings(settings.MemorySettings).level == "off" else max(settings.ladder_of(case, sizes))


def _rungs(ladder: Ladder) -> set[tuple[str, int, int]]:
    return {(ladder.workload, rung.traffic.concurrency, rung.planned) for rung in ladder.rungs}


def _covers(baseline: Ladder, ours: Ladder) -> bool:
    return _rungs(baseline) >= _rungs(ours) and {load.kind for load in baseline.loads} >= ours.failed_loads


CHECK = CheckSpec(
    name="memory",
    rank=Rank(report=40, probe=150, severity=60),
    codes=judge.CODES,
    settings=settings.MemorySettings,
    evidence=Ladder,
    baseline_evidence=Ladder,
    judge=lambda arms, case, _: judge.stays_under_ceiling(arms, case.settings(settings.MemorySettings)),
    report=report.REPORT,
    highest_concurrency=_highest_concurrency,
    limits_memory_cost=lambda case: case.settings(settings.MemorySettings).max_over_baseline is not None,
    probe=probe.record,
    baseline_probe=probe.repeat,
    baseline_covers=_covers,
    workloads=lambda job: [probe.workload_of(job), REPETITIVE],
    output_tokens=lambda case, sizes: case.settings(settings.MemorySettings).output_tokens or sizes.of(TIMED_TOKENS),
    overloads=True,
    keeps_partial_results=True,
    compared_for=("drop.memory",),
    sought_if={"*": "pressure_loads"},
    measures=compare.measures,
    replies_scored=True,
)
