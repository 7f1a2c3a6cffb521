"""Registers the check."""

from specconform._evidence.scores import ApprovedOutputs
from specconform._matrix.checks import Rank
from specconform.checks._shared.judgement import Judgement
from specconform.checks._shared.spec import CheckSpec
from specconform.checks.regression import judge, probe, settings

CHECK = CheckSpec(
    name="regression",
    rank=Rank(report=1000, probe=130, severity=150),
    codes=judge.CODES,
    clock_codes=("drop.throughput", "drop.speedup", "drop.goodput", "drop.cold_start"),
    settings=settings.RegressionSettings,
    evidence=ApprovedOutputs,
    baseline_evidence=ApprovedOutputs,
    judge=lambda *_: Judgement("error", "it compares two runs, so the runner calls `no_worse` itself"),
    never_excused=("new_finding", "grown_finding"),
    baseline_steps=probe.baseline_steps,
    not_sought_if={"changed_output": r"^not_compared\.outputs$"},
)
