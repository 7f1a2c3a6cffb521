"""Registers the check."""

from specconform._matrix.checks import Rank
from specconform.checks._shared.spec import CheckSpec, repetitive_only
from specconform.checks.stopping import judge, probe, settings
from specconform.checks.stopping.evidence import Endings, StopAttempts

CHECK = CheckSpec(
    name="stopping",
    rank=Rank(report=70, probe=90, severity=70),
    codes=judge.CODES,
    settings=settings.StoppingSettings,
    evidence=StopAttempts,
    baseline_evidence=Endings,
    judge=lambda arms, *_: judge.ends_where_asked(arms),
    probe=probe.record,
    baseline_probe=probe.repeat,
    workloads=repetitive_only,
    not_sought_if={"*.context_edge": "[:;] the context edge, ", "*.end_token": "[:;] the end token, "},
    compared_arms=(),
    comparable_counts=judge.on_shared_requests,
)
