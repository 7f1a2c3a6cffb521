"""Registers the check."""

from specconform._matrix.checks import Rank
from specconform._matrix.codes import SERVER_FAULTS
from specconform.checks._shared.spec import CheckSpec
from specconform.checks.identity.check import CHECK as IDENTITY
from specconform.checks.state import changes_judge, judge, probe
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
    not_sought_if={
        "lost_cache_reuse": "reuse was not tested|how much the prefix cache serves",
        "wrong_token.speculated_block": r"blocks written during speculation \(",
    },
    sought_if={
        **dict.fromkeys(
            (*SERVER_FAULTS, *(f"*.{trigger}" for trigger in changes_judge.TRIGGERS.values())), "state_changes"
        ),
        **dict.fromkeys(("*.block_boundary", "*.speculated_block"), "crossings"),
    },
    explained_by={"wrong_token.alone": ("wrong_token.*",)},
)
