"""Registers the check."""

from specconform._matrix.checks import Rank
from specconform.checks._shared.spec import CheckSpec
from specconform.checks.identity.check import CHECK as IDENTITY
from specconform.checks.logprobs import judge, probe
from specconform.checks.logprobs.evidence import BATCHED, OF_THE_PROMPT, Logprobs

# Corrupt logits fail this check too. A prompt's logprobs come before any draft, so they are not among these.
_EXPLAINED_BY = {
    "wrong_token.alone": ("wrong_logprob.generated", "wrong_logprob.batched"),
    "wrong_token.batched": ("wrong_logprob.batched",),
}

CHECK = CheckSpec(
    name="logprobs",
    rank=Rank(report=90, probe=50, severity=90),
    codes=judge.CODES,
    evidence=Logprobs,
    baseline_evidence=Logprobs,
    judge=lambda arms, *_: judge.are_real(arms),
    probe=probe.record,
    baseline_probe=probe.repeat,
    noise_from=IDENTITY.name,
    explained_by=_EXPLAINED_BY,
    not_sought_if={
        "wrong_logprob.prompt": f"refuses requests for logprobs {OF_THE_PROMPT}",
        "wrong_logprob.batched": f"refuses requests for logprobs {BATCHED}",
    },
)
