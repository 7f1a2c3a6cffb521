"""The keys of `[checks.acceptance]`, and the sample sizes."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import AfterValidator, Field

from specconform._matrix.checks import CheckSettings, PerWorkload, for_workload
from specconform._matrix.matrix import REPETITIVE, Case, Matrix
from specconform._matrix.profiles import BATCH_CONCURRENCY, PerProfile, Samples
from specconform._matrix.values import Share
from specconform.checks.speedup.settings import has_repetitive_floor

PROMPT_SALT = 2
# The fewest, and the most that are sent while the result is unclear.
REQUESTS = Samples(quick_on_cpu=(4, 24), quick=(10, 60), standard=(30, 200), thorough=(100, 500))
# For a model that thinks. Each is one batch, so that its time is that of one reply.
THINKING_OFF_REQUESTS = BATCH_CONCURRENCY
DEEP_REQUESTS = Samples(quick_on_cpu=2, quick=4, standard=8, thorough=32)
DEEP_TOKENS = PerProfile(quick_on_cpu=96, quick=256, standard=1024, thorough=4096, larger_on_cpu=512)


def _check_length(value: float) -> float:
    if value < 1:
        raise ValueError(f"an accept length is at least 1; is {value:g} meant as min_rate?")
    return value


class AcceptanceSettings(CheckSettings):
    min_length: PerWorkload[Annotated[float, AfterValidator(_check_length)]] = Field(default_factory=dict)
    min_rate: PerWorkload[Share] = Field(default_factory=dict)


def unreachable_floors(matrix: Matrix, case: Case) -> Iterator[str]:
    """A floor above k + 1 is sure to fail. That is only reported, so that a sweep over k can still run."""
    limits = case.settings(AcceptanceSettings)
    for workload in matrix.workloads_of(case, "acceptance") if limits.level != "off" else ():
        if (floor := for_workload(limits.min_length, workload) or 1) > case.k + 1:
            yield (
                f"{case.id} cannot reach min_length {floor:g}: its accept length is at most k + 1 = {case.k + 1}; "
                f'give it a floor of its own under [cases."{case.id}".checks.acceptance]'
            )


def judges_repetitive(case: Case) -> bool:
    """A floor for `repetitive` adds its test. Another check's `workload` key only picks that check's traffic."""
    limits = case.settings(AcceptanceSettings)
    return has_repetitive_floor(case) or case.is_prompt_lookup or REPETITIVE in limits.min_length | limits.min_rate
