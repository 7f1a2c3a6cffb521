"""Registers the check."""

from specconform._matrix.checks import Rank
from specconform.checks._shared.spec import CheckSpec, repetitive_only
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
    needs_baseline=lambda written: not all(map(judge.is_sound, written.documents)),
    workloads=repetitive_only,
    not_sought_if={
        "*tool_call": "[:;] tool calls, as ",
        "*.after_reasoning": "[:;] JSON schemas, as ",
        "invalid_json": "[:;] JSON schemas, as ",
        "schema_violation": "[:;] JSON schemas, as ",
    },
)
