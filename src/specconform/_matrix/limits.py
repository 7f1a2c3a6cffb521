"""The `[checks.*]` tables."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

from specconform._matrix.values import Count, Counts, Lower, Name, Seconds, Share, Size, Table, Text, lower_keys

T = TypeVar("T")

EVERY_WORKLOAD = "*"
# The keys of a check that decide what is sent, not how it is judged.
TRAFFIC_KEYS = ("concurrency", "workload", "requests", "output_tokens", "seconds", "context_edge", "reference")


def _by_workload(value: Any) -> Any:
    return lower_keys(value) if isinstance(value, dict) else {EVERY_WORKLOAD: value}


def _check_length(value: float) -> float:
    if value < 1:
        raise ValueError(f"an accept length is at least 1; is {value:g} meant as min_rate?")
    return value


PerWorkload = Annotated[dict[str, T], BeforeValidator(_by_workload)]


def for_workload(limit: dict[str, float], workload: str) -> float | None:
    return limit.get(workload, limit.get(EVERY_WORKLOAD))


class Limits(Table):
    level: Annotated[Literal["gate", "warn", "off"], Lower] = "gate"

    @property
    def set_by_user(self) -> bool:
        return bool(self.model_fields_set - {"level"})


class IdentityLimits(Limits):
    mode: Annotated[Literal["noise", "exact"], Lower] = "noise"
    max_tolerance: Annotated[float, Field(gt=0)] | None = None
    concurrency: Annotated[int, Field(ge=1, le=4096)] | None = None


class ColdStartLimits(Limits):
    min_ratio: Share = 0.5
    max_ttft_delay_ms: Annotated[float, Field(ge=0)] = 500
    workload: Name | None = None
    output_tokens: Count | None = None


class AcceptanceLimits(Limits):
    min_length: PerWorkload[Annotated[float, AfterValidator(_check_length)]] = Field(default_factory=dict)
    min_rate: PerWorkload[Share] = Field(default_factory=dict)


class MemoryLimits(Limits):
    max_peak: Size | None = None
    max_over_baseline: Size | None = None
    max_kv_loss: Share = 0.3
    min_reached: Share = 0.9
    concurrency: Counts | None = None
    workload: Name | None = None
    requests: Count | None = None
    seconds: Seconds | None = None
    output_tokens: Count | None = None


class SpeedupLimits(Limits):
    min_ratio: PerWorkload[Annotated[float, Field(gt=0, le=20)]] = Field(default_factory=dict)
    versus: Name | None = None
    gate_up_to: Count | None = None


class StoppingLimits(Limits):
    context_edge: bool = True


class SoakLimits(Limits):
    seconds: Seconds = 600


class QualityLimits(Limits):
    reference: Name | None = None
    min_agreement: Share = 0.8


class RegressionLimits(Limits):
    max_drop: Share = 0.1
    supersedes: Text | None = None  # the id of an approved run whose differences are intended


class Checks(Table):
    identity: IdentityLimits = Field(default_factory=IdentityLimits)
    cold_start: ColdStartLimits = Field(default_factory=ColdStartLimits)
    acceptance: AcceptanceLimits = Field(default_factory=AcceptanceLimits)
    memory: MemoryLimits = Field(default_factory=MemoryLimits)
    speedup: SpeedupLimits = Field(default_factory=SpeedupLimits)
    drafting: Limits = Field(default_factory=Limits)
    stopping: StoppingLimits = Field(default_factory=StoppingLimits)
    streaming: Limits = Field(default_factory=Limits)
    logprobs: Limits = Field(default_factory=Limits)
    structured: Limits = Field(default_factory=Limits)
    sampling: Limits = Field(default_factory=Limits)
    state: Limits = Field(default_factory=Limits)
    soak: SoakLimits = Field(default_factory=lambda: SoakLimits(level="off"))
    quality: QualityLimits = Field(default_factory=lambda: QualityLimits(level="off"))
    regression: RegressionLimits = Field(default_factory=RegressionLimits)

    def of(self, check: str) -> Limits:
        limits: Limits = getattr(self, check)
        return limits

    def unasked(self, check: str) -> bool:
        """Whether the check is one that runs only on request, and the matrix does not mention it."""
        return check not in self.model_fields_set and self.of(check).level == "off"

    def overlaid(self, other: "Checks") -> "Checks":
        """These limits, with each one that `other` sets taken from there."""
        merged = self.model_dump(exclude_unset=True)
        for check, limits in other.model_dump(exclude_unset=True).items():
            merged.setdefault(check, {})
            for key, value in limits.items():
                earlier = merged[check].get(key)
                by_name = isinstance(earlier, dict) and EVERY_WORKLOAD not in value
                merged[check][key] = earlier | value if by_name else value
        return Checks.model_validate(merged)

    def workloads_named(self) -> dict[str, tuple[str, ...]]:
        """Each workload that a limit names, with the keys that lead to it."""
        named: dict[str, tuple[str, ...]] = {}
        for check, limits in self.model_dump(exclude_unset=True, exclude_none=True).items():
            for key, value in limits.items():
                if key == "workload":
                    named[value] = (check, key)
                elif isinstance(value, dict):
                    named |= {name: (check, key, name) for name in value if name != EVERY_WORKLOAD}
        return named


CHECK_NAMES = tuple(Checks.model_fields)
