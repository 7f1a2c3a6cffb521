"""Registers the check."""

from specconform._matrix.checks import Rank
from specconform.checks._shared.spec import CheckSpec
from specconform.checks.quality import judge, probe, report, settings
from specconform.checks.quality.evidence import Quality

CHECK = CheckSpec(
    name="quality",
    rank=Rank(report=140, probe=120, severity=30),
    codes=judge.CODES,
    settings=settings.QualitySettings,
    evidence=Quality,
    baseline_evidence=Quality,
    judge=lambda arms, case, _: judge.agrees_with_reference(arms, case),
    report=report.REPORT,
    on_request=True,
    validate=settings.validate_references,
    applies_to=lambda limits, model_name: limits.reference != model_name,
    baseline_steps=probe.baseline_steps,
    workloads=lambda job: job.sampler.names,
    reference=settings.reference_of,
)
