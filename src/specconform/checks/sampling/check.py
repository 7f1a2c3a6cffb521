"""Registers the check."""

import re

from specconform._matrix.checks import Rank
from specconform._matrix.codes import with_triggers
from specconform.checks._shared.spec import CheckSpec, repetitive_only
from specconform.checks.identity.check import CHECK as IDENTITY
from specconform.checks.sampling import judge, probe
from specconform.checks.sampling.evidence import Rescored, Sampled
from specconform.checks.sampling.table import ROWS

# Corrupt logits cause these too. A logit_bias applies whatever the logits are.
_JUDGED_BY_LOGITS = (
    "wrong_token.sampled",
    "wrong_distribution.*",
    *with_triggers("ignored_setting", "penalty", "min_p", "top_p", "top_k"),
    *(row.code for row in ROWS),
)
_REFUSED = {
    code: rf"^refused\.{code.partition('.')[2]}$" for code in judge.CODES if code.startswith("ignored_setting.")
}
_LEFT_OUT = {row.code: rf"^refused\.{row.setting}$|left out: .*{re.escape(row.title)}" for row in ROWS}

CHECK = CheckSpec(
    name="sampling",
    rank=Rank(report=110, probe=60, severity=40),
    codes=judge.CODES,
    evidence=Sampled,
    baseline_evidence=Rescored,
    judge=lambda arms, *_: judge.holds_in_runs(arms),
    probe=probe.record,
    baseline_probe=probe.rescore,
    workloads=repetitive_only,
    not_sought_if=_REFUSED | _LEFT_OUT,
    noise_from=IDENTITY.name,
    explained_by=dict.fromkeys(with_triggers("wrong_token", "alone", "batched", "sampled"), _JUDGED_BY_LOGITS),
)
