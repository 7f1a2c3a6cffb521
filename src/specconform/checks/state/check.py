"""Registers the check."""

from specconform._matrix.checks import Rank
from specconform.checks._shared.spec import CheckSpec
from specconform.checks.identity.check import CHECK as IDENTITY
from specconform.checks.state import judge, probe
from specconform.checks.state.evidence import Replayed, Series

CHECK = CheckSpec(
    name="state",
    rank=Rank(report=120, probe=100, severity=20),
    codes=judge.CODES,
    evidence=Series,
    baseline_evidence=Replayed,
    judge=lambda arms, case, _: judge.is_independent(arms, case),
    probe=probe.record,
    baseline_probe=probe.repeat,
    noise_from=IDENTITY.name,
    not_sought_if={"lost_cache_reuse": "reuse was not tested"},
    explained_by={"wrong_token.alone": ("wrong_token.*",)},
)
