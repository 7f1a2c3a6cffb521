"""Registers the check."""

from specconform._matrix.checks import Rank
from specconform.checks._shared.spec import CheckSpec, repetitive_only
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
    needs_baseline=lambda made: "different" in map(judge.standing, made.comparisons),
    workloads=repetitive_only,
    not_sought_if={"*.tool_calls": "[:;] tool calls, as ", "*.reasoning": "[:;] reasoning, as "},
)
