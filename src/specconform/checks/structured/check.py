"""Registers the check."""

from specconform._matrix.checks import Rank
from specconform.checks._shared.spec import CheckSpec, repetitive_only
from specconform.checks._shared.violations import CHAT_FAILURES
from specconform.checks.structured import judge, probe
from specconform.checks.structured.evidence import Documents

CHECK = CheckSpec(
    name="structured",
    rank=Rank(report=100, probe=80, severity=50),
    codes=judge.CODES,
    evidence=Documents,
    baseline_evidence=Documents,
    judge=lambda arms, *_: judge.follows_the_schema(arms),
    probe=probe.record,
    baseline_probe=probe.repeat,
    needs_baseline=lambda written: any(map(judge.is_in_doubt, judge.by_topic(written.documents).values())),
    workloads=repetitive_only,
    explained_by=dict.fromkeys(CHAT_FAILURES, ("request_failed",)),
    not_sought_if={
        "*tool_call": r"[:;] tool calls \(",
        "*.after_reasoning": r"[:;] JSON schemas( after thinking)? \(",
        "invalid_json": r"[:;] JSON schemas \(",
        "schema_violation": r"[:;] JSON schemas \(",
    },
)
