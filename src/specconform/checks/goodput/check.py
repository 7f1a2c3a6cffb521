"""Registers the check."""

from specconform._matrix.checks import Rank
from specconform.checks._shared.spec import CheckSpec
from specconform.checks.goodput import compare, judge, probe, report, settings
from specconform.checks.goodput.evidence import Sweeps

CHECK = CheckSpec(
    name="goodput",
    rank=Rank(report=55, probe=135, severity=135),
    codes=judge.CODES,
    clock_codes=judge.CODES,
    settings=settings.GoodputSettings,
    evidence=Sweeps,
    baseline_evidence=Sweeps,
    judge=lambda arms, case, test: judge.keeps_up(arms, case, test.load[0]),
    report=report.REPORT,
    on_request=True,
    per_workload=True,
    own_workloads=settings.judged_workloads,
    validate=settings.validate,
    notes=settings.unused_rates,
    probe=probe.record,
    baseline_probe=probe.repeat,
    workloads=lambda job: dict(job.loads("goodput")),
    timed=True,
    keeps_partial_results=True,
    second_boot=probe.second_boot,
    compared_arms=("speculative",),
    compared_for=("drop.goodput",),
    measures=compare.measures,
)
