"""Registers the check."""

from specconform._matrix.checks import Rank
from specconform.checks._shared.spec import CheckSpec
from specconform.checks.acceptance import compare, judge, probe, report, settings
from specconform.checks.acceptance.evidence import Acceptance

CHECK = CheckSpec(
    name="acceptance",
    rank=Rank(report=30, probe=30, severity=120),
    codes=judge.CODES,
    settings=settings.AcceptanceSettings,
    evidence=Acceptance,
    baseline_evidence=Acceptance,
    judge=lambda arms, case, test: judge.reaches_floor(arms, case, *test.load),
    report=report.REPORT,
    never_excused=("no_drafts",),
    per_workload=True,
    judges_repetitive=settings.judges_repetitive,
    probe=probe.record,
    workloads=lambda job: dict(job.loads("acceptance")),
    will_fail=settings.unreachable_floors,
    compared_arms=("speculative",),
    compared_for=("drop.acceptance",),
    measures=compare.measures,
    replies_scored=True,
)
