"""One cause, one red: which findings of other checks the wrong tokens that `identity` found explain."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from specconform._evidence.verdict import Finding, Result

# These checks hold tokens against the baseline's logprobs, so a server whose logits are corrupt fails them all.
# A ban and a bias apply whatever the logits, and a prompt's logprobs come before any draft.
_SAMPLED = ("wrong_distribution.*", *(f"ignored_setting.{each}" for each in ("penalty", "min_p", "top_p", "top_k")))
_FEWEST_OUTPUTS = 3  # a rarer fault would hardly reach another check's few requests
_EXPLAINS = {
    "wrong_token.alone": {
        "state": ("wrong_token.*",),
        "logprobs": ("wrong_logprob.generated", "wrong_logprob.batched"),
        "sampling": _SAMPLED,
    },
    "wrong_token.batched": {"logprobs": ("wrong_logprob.batched",), "sampling": _SAMPLED},
}


def explain(result: Result, earlier: Iterable[Result]) -> Result:
    """`earlier` are the results of the same case. A finding that is explained still fails, and needs its own excuse."""
    found = {
        finding.code
        for other in earlier
        if other.check == "identity" and other.blocks
        for finding in other.unexcused
        if finding.count >= _FEWEST_OUTPUTS
    }

    def explained(finding: Finding) -> Finding:
        for cause, effects in _EXPLAINS.items():
            if cause in found and any(fnmatchcase(finding.code, each) for each in effects.get(result.check, ())):
                return finding.model_copy(update={"caused_by": cause})
        return finding

    return result.model_copy(update={"findings": tuple(explained(f) if f.is_red else f for f in result.findings)})
