"""Registers the check."""

from specconform._matrix.checks import Rank
from specconform.checks._shared.spec import CheckSpec
from specconform.checks.speedup import compare, judge, probe, report, settings
from specconform.checks.speedup.evidence import Speeds

CHECK = CheckSpec(
    name="speedup",
    rank=Rank(report=50, probe=28, severity=130),
    codes=judge.CODES,
    clock_codes=judge.CODES,
    settings=settings.SpeedupSettings,
    evidence=Speeds,
    baseline_evidence=Speeds,
    judge=lambda arms, case, test: judge.pays_off(arms, case, *test.load),
    report=report.REPORT,
    per_workload=True,
    validate=lambda matrix: [settings.rival_of(matrix, case) for case in matrix.cases.values()],
    judges_repetitive=settings.has_repetitive_floor,
    probe=probe.record,
    baseline_probe=probe.repeat,
    baseline_covers=probe.is_timed_already,
    workloads=lambda job: dict(job.loads("speedup")),
    timed=True,
    keeps_partial_results=True,
    second_boot=probe.second_boot,
    rival=settings.rival_of,
    compared_arms=("speculative", "baseline"),
    compared_for=("drop.speedup", "drop.throughput"),
    measures=compare.measures,
    comparison_caveats=compare.caveats,
    replies_scored=True,
)
