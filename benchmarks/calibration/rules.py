"""The identity rules that engines' own tests use, each read off the evidence that ours was given."""

from collections.abc import Callable

from benchmarks.calibration.runs import Judged

_A_FEW = 5
_SHORTEST = 16  # tokens; shorter replies are ours alone, and would weaken that rule


def _metric(judged: Judged, name: str) -> float:
    return float(str(judged.result.metrics[name]))


def _a_few_differ(judged: Judged) -> bool:
    written, scores = judged.arms.speculative.evidence, judged.arms.baseline.evidence
    assert written and scores
    few = [reply for reply in written.phases[0].replies if reply.max_tokens >= _SHORTEST][:_A_FEW]
    return any(reply.tokens != scores.reference[reply.prompt_id].tokens for reply in few)


# Whether each stops the deploy.
RULES: dict[str, Callable[[Judged], bool]] = {
    "Ours": lambda judged: judged.result.blocks,
    f"Exact on {_A_FEW} prompts, sent alone": _a_few_differ,
    "Over 60% of prompts match": lambda judged: (
        _metric(judged, "prompts_differing") >= 0.4 * _metric(judged, "prompts")
    ),
    "Logprobs within 0.5": lambda judged: _metric(judged, "max_regret") > 0.5,
}
