"""The `[checks.*]` tables, and what a matrix needs to know about each installed check."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple, Self, TypeVar

from pydantic import BeforeValidator, Field, SerializeAsAny, create_model

from specconform._base import plugins
from specconform._base.errors import SetupError
from specconform._matrix.profiles import Sizes
from specconform._matrix.values import Lower, Table, lower_keys

if TYPE_CHECKING:
    from specconform._matrix.matrix import Case, Matrix
    from specconform._matrix.schema import Workload

T = TypeVar("T")

EVERY_WORKLOAD = "*"


def _by_workload(value: Any) -> Any:
    return lower_keys(value) if isinstance(value, dict) else {EVERY_WORKLOAD: value}


PerWorkload = Annotated[dict[str, T], BeforeValidator(_by_workload)]


def for_workload(limit: dict[str, float], workload: str) -> float | None:
    return limit.get(workload, limit.get(EVERY_WORKLOAD))


class CheckSettings(Table):
    """The keys of one `[checks.NAME]` table, as a pydantic model."""

    traffic_keys: ClassVar[tuple[str, ...]] = ()  # these change what is sent, so a replay or resume cannot change them

    level: Annotated[Literal["gate", "warn", "off"], Lower] = "gate"


class Rank(NamedTuple):
    """A check's place among the others; lower comes first."""

    report: int
    probe: int  # any request warms a server up, and an overload may kill it
    severity: int


@dataclass(frozen=True, kw_only=True)
class CheckDefinition:
    name: str
    rank: Rank
    codes: tuple[str, ...]  # the findings that fail it, worst first
    never_excused: tuple[str, ...] = ()
    clock_codes: tuple[str, ...] = ()  # those that rest on timings alone
    settings: type[CheckSettings] = CheckSettings
    on_request: bool = False  # it is off unless the matrix has its table
    per_workload: bool = False  # it has a test for each workload and concurrency
    own_workloads: Callable[["Matrix", "Case"], dict[str, "Workload"]] | None = None  # in place of the matrix's
    validate: Callable[["Matrix"], object] = lambda _: None
    notes: Callable[["Matrix"], Iterable[str]] = lambda _: ()  # on settings that will not take effect
    applies_to: Callable[[Any, str], bool] = lambda settings, model_name: True
    judges_repetitive: Callable[["Case"], bool] = lambda _: False
    limits_memory_cost: Callable[["Case"], bool] = lambda _: False  # of speculation, over the baseline's memory
    highest_concurrency: Callable[["Case", Sizes], int] = lambda *_: 1
    reserved_prompts: Callable[["Matrix"], int] = lambda _: 0  # taken from the end of the workloads, for it alone


@functools.cache
def installed_checks() -> dict[str, CheckDefinition]:
    """In the order of a report."""
    checks = []
    for name, loaded in plugins.installed("checks").items():
        if not isinstance(loaded, CheckDefinition) and not hasattr(loaded, "_definition"):
            raise SetupError(f"the entry point {name} in specconform.checks is not a subclass of specconform.Check")
        checks.append(loaded if isinstance(loaded, CheckDefinition) else loaded._definition(name))
    return {check.name: check for check in sorted(checks, key=lambda check: (check.rank.report, check.name))}


class Checks(Table):
    """`parse_checks` gives it a field for each installed check."""

    def of(self, check: str) -> CheckSettings:
        settings: CheckSettings = getattr(self, check)
        return settings

    def unasked(self, check: str) -> bool:
        """Whether the check runs only on request, and the matrix does not mention it."""
        return check not in self.model_fields_set and self.of(check).level == "off"

    def overlaid(self, other: "Checks") -> Self:
        """These settings, with each one that `other` sets taken from there."""
        merged = self.model_dump(exclude_unset=True)
        for check, limits in other.model_dump(exclude_unset=True).items():
            merged.setdefault(check, {})
            for key, value in limits.items():
                earlier = merged[check].get(key)
                by_name = isinstance(earlier, dict) and isinstance(value, dict) and EVERY_WORKLOAD not in value
                merged[check][key] = earlier | value if by_name else value
        return self.model_validate(merged)

    def for_model(self, model_name: str) -> Self:
        checks = installed_checks()
        exempt = {name for name in self.model_fields_set if not checks[name].applies_to(self.of(name), model_name)}
        return self.model_validate(self.model_dump(exclude_unset=True, exclude=exempt)) if exempt else self

    def workloads_named(self) -> dict[str, tuple[str, ...]]:
        """Each workload that a setting names, with the keys that lead to it."""
        named: dict[str, tuple[str, ...]] = {}
        for check, limits in self.model_dump(exclude_unset=True, exclude_none=True).items():
            for key, value in limits.items():
                if key == "workload":
                    named[value] = (check, key)
                elif isinstance(value, dict) and installed_checks()[check].per_workload:
                    named |= {name: (check, key, name) for name in value if name != EVERY_WORKLOAD}
        return named


@functools.cache
def _checks_model() -> type[Checks]:
    fields: dict[str, Any] = {}
    for name, check in installed_checks().items():
        default: Any = partial(check.settings, level="off") if check.on_request else check.settings
        fields[name] = check.settings, Field(default_factory=default)
    return create_model("Checks", __base__=Checks, **fields)


def parse_checks(tables: object = None) -> Checks:
    return _checks_model().model_validate({} if tables is None else tables)


CheckTables = Annotated[SerializeAsAny[Checks], BeforeValidator(parse_checks)]
