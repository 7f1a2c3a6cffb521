"""What one further source of evidence adds to identity's judgement."""

from dataclasses import dataclass, field

from specconform._evidence.verdict import Finding, Metrics
from specconform.checks._shared.violations import Violation


@dataclass
class Part:
    violations: list[Violation] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)
    metrics: Metrics = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)
    passed: str = ""
    unclear: str | None = None
