"""The keys of `[checks.identity]`, and the sample sizes."""

from typing import Annotated, Literal

from pydantic import Field

from specconform._matrix.checks import CheckSettings
from specconform._matrix.matrix import Case, Matrix
from specconform._matrix.profiles import BATCH_CONCURRENCY, PerProfile, Samples, Sizes
from specconform._matrix.values import Lower

PROMPT_SALT = 0
PROMPTS_ALONE = Samples(quick_on_cpu=5, quick=10, standard=20, thorough=50)
PROMPTS_BATCHED = Samples(quick_on_cpu=5, quick=16, standard=40, thorough=128)
LONG_REPLIES = Samples(quick_on_cpu=1, quick=2, standard=4, thorough=6)
LONG_REPLY_TOKENS = PerProfile(quick_on_cpu=96, quick=384, standard=1024, thorough=4096)
IDENTIFIER_LISTS = Samples(quick_on_cpu=3, quick=16, standard=48, thorough=192)
IDENTIFIERS_PER_LIST = PerProfile(quick_on_cpu=2, quick=8, standard=8, thorough=12)
CHATS = Samples(quick_on_cpu=6, quick=8, standard=16, thorough=32)
CHAT_TOKENS = PerProfile(quick_on_cpu=12, quick=48, standard=96, thorough=256)
# Of the replies to other checks, for each case.
SCORED_REPLIES = Samples(quick_on_cpu=6, quick=16, standard=40, thorough=128)
SCORED_PROMPT_TOKENS = Samples(quick_on_cpu=2000, quick=20_000, standard=60_000, thorough=400_000)
SCORED_TOKENS = PerProfile(quick_on_cpu=16, quick=64, standard=96, thorough=256)  # where they must be decoded


class IdentitySettings(CheckSettings):
    traffic_keys = ("concurrency",)

    mode: Annotated[Literal["noise", "exact"], Lower] = "noise"
    max_tolerance: Annotated[float, Field(gt=0)] | None = None
    concurrency: Annotated[int, Field(ge=1, le=4096)] | None = None


def batch_concurrency(case: Case, sizes: Sizes) -> int:
    return case.settings(IdentitySettings).concurrency or sizes.of(BATCH_CONCURRENCY)


def reserved_prompts(matrix: Matrix) -> int:
    widest = max(batch_concurrency(case, matrix.sizes) for case in matrix.cases.values())
    return matrix.sizes.of(PROMPTS_ALONE) + max(matrix.sizes.of(PROMPTS_BATCHED), widest)
