"""Registers the check."""

from specconform._matrix.checks import Rank
from specconform._matrix.profiles import TIMED_TOKENS
from specconform.checks._shared.spec import CheckSpec
from specconform.checks.cold_start import compare, judge, probe, report, settings
from specconform.checks.cold_start.evidence import ColdStart

CHECK = CheckSpec(
    name="cold_start",
    rank=Rank(report=20, probe=10, severity=140),
    codes=judge.CODES,
    clock_codes=judge.CODES,
    settings=settings.ColdStartSettings,
    evidence=ColdStart,
    baseline_evidence=ColdStart,
    judge=lambda arms, case, _: judge.warms_up_quickly(arms, case.settings(settings.ColdStartSettings)),
    report=report.REPORT,
    probe=probe.record,
    baseline_probe=probe.repeat,
    baseline_covers=probe.is_timed_already,
    shares_kernels=lambda ours: not ours.slow,
    workloads=lambda job: [probe.workload_of(job)],
    output_tokens=lambda case, sizes: case.settings(settings.ColdStartSettings).output_tokens or sizes.of(TIMED_TOKENS),
    cold=True,
    timed=True,
    second_boot=probe.second_boot,
    compared_for=("drop.cold_start",),
    measures=compare.measures,
)
