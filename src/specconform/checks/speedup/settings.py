"""The keys of `[checks.speedup]`, and the sample sizes."""

from typing import Annotated

from pydantic import Field

from specconform._base.errors import nearest
from specconform._matrix.checks import CheckSettings, PerWorkload
from specconform._matrix.matrix import REPETITIVE, Case, Matrix
from specconform._matrix.profiles import PerProfile, Samples
from specconform._matrix.values import Count, Name

PROMPT_SALT = 4
# Requests are sent until the interval is within this share of the speed, or the most have been sent.
TARGET_MARGIN = PerProfile(quick_on_cpu=0.1, quick=0.08, standard=0.05, thorough=0.025)
SERIAL_REQUESTS = Samples(quick_on_cpu=(4, 4), quick=(8, 30), standard=(16, 80), thorough=(40, 300))  # fewest, most
MOST_ROUNDS = Samples(quick_on_cpu=1, quick=2, standard=3, thorough=4)
PROMPT_LENGTHS = PerProfile[tuple[int, ...]](
    quick_on_cpu=(), quick=(), standard=(4096, 16384), thorough=(1024, 4096, 16384, 65536), larger_on_cpu=(1024,)
)


class SpeedupSettings(CheckSettings):
    traffic_keys = ("prompt_lengths",)

    min_ratio: PerWorkload[Annotated[float, Field(gt=0, le=20)]] = Field(default_factory=dict)
    versus: Name | None = None
    gate_up_to: Count | None = None
    prompt_lengths: list[Annotated[int, Field(ge=64, le=10**7)]] | None = None


def rival_of(matrix: Matrix, case: Case) -> Case | None:
    """The case whose speed this one is judged against, in place of the baseline's."""
    versus = case.settings(SpeedupSettings).versus
    if versus is None or versus in (case.draft_name, case.name_in_group):
        return None
    drafts = matrix.file.drafts
    name = f"{versus}-k{drafts[versus].k[0]}" if versus in drafts and len(drafts[versus].k) == 1 else versus
    if (rival := matrix.cases.get(f"{case.engine_name}-{case.model_name}-{name}")) and rival.group == case.group:
        return rival
    others = [other.name_in_group for other in matrix.cases.values() if other.group == case.group]
    keys = next(keys for keys, checks in matrix.check_tables() if vars(checks.of("speedup"))["versus"] == versus)
    cause = f"{versus!r} does not name one draft and k of {case.group}; {nearest(versus, others)}"
    raise matrix.source.error(cause, *keys, "speedup", "versus")


def has_repetitive_floor(case: Case) -> bool:
    return REPETITIVE in case.settings(SpeedupSettings).min_ratio
