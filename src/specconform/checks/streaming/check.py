"""Registers the check."""

from specconform._matrix.checks import Rank
from specconform.checks._shared.spec import CheckSpec, repetitive_only
from specconform.checks._shared.violations import CHAT_FAILURES
from specconform.checks.identity.check import CHECK as IDENTITY
from specconform.checks.streaming import judge, probe
from specconform.checks.streaming.evidence import StreamPairs

CHECK = CheckSpec(
    name="streaming",
    rank=Rank(report=80, probe=70, severity=80),
    codes=judge.CODES,
    evidence=StreamPairs,
    baseline_evidence=StreamPairs,
    judge=lambda arms, *_: judge.equals_non_streaming(arms),
    probe=probe.record,
    baseline_probe=probe.repeat,
    needs_baseline=judge.needs_baseline,
    workloads=repetitive_only,
    noise_from=IDENTITY.name,
    explained_by={
        **dict.fromkeys(CHAT_FAILURES, ("request_failed*",)),
        **dict.fromkeys(("wrong_token.alone", "wrong_token.batched", "wrong_text.chat"), ("wrong_reply.*",)),
    },
    not_sought_if={
        "*.tool_calls": r"[:;] tool calls(, as | \()",
        "*.reasoning": r"[:;] reasoning \(",
        "*.responses_route": r"[:;] /v1/responses \(",
        "*.messages_route": r"[:;] /v1/messages \(",
        "*.image": r"[:;] images \(",
    },
    compared_arms=(),
    comparable_counts=judge.on_shared_topics,
)
