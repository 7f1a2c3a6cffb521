"""Registers the check."""

from specconform._matrix.checks import Rank
from specconform.checks._shared.spec import CheckSpec
from specconform.checks.drafting import judge, probe
from specconform.checks.drafting.evidence import Drafting

CHECK = CheckSpec(
    name="drafting",
    rank=Rank(report=60, probe=110, severity=110),
    codes=judge.CODES,
    evidence=Drafting,
    baseline_evidence=Drafting,
    judge=lambda arms, case, _: judge.drafts_throughout(arms, case),
    never_excused=("no_drafts",),
    probe=probe.record,
    not_sought_if=dict.fromkeys(("wrong_k", "too_few_drafts", "*.long_prompt"), "[:;] k and long prompts, "),
)
