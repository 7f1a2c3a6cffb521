"""The keys of `[checks.memory]`, and the sample sizes."""

from specconform._matrix.checks import CheckSettings
from specconform._matrix.matrix import Case
from specconform._matrix.profiles import PerProfile, Samples, Sizes, up_to_capacity
from specconform._matrix.values import Count, Counts, Name, Seconds, Share, Size

PROMPT_SALT = 3
LADDER = PerProfile(
    quick_on_cpu=[1, 2, 4],
    quick=[1, 8, 32],
    standard=[1, 8, 32, 64, 128],
    thorough=[1, 8, 32, 64, 128, 256],
    larger_on_cpu=[1, 4, 16],
)
ROUNDS_PER_RUNG = Samples(quick_on_cpu=1, quick=2, standard=2, thorough=4)
LONG_PROMPT_TOKENS = PerProfile(quick_on_cpu=256, quick=2**14, standard=2**14, thorough=2**16)
FILL_TOKENS = PerProfile(quick_on_cpu=2**13, quick=2**17, standard=2**20, thorough=2**22, larger_on_cpu=2**17)
PRESSURE_REPLY_TOKENS = PerProfile(quick_on_cpu=16, quick=32, standard=48, thorough=64)
GROWTH_TOKENS = PerProfile(quick_on_cpu=32, quick=128, standard=256, thorough=256)


class MemorySettings(CheckSettings):
    traffic_keys = (
        "concurrency",
        "workload",
        "requests",
        "seconds",
        "output_tokens",
        "long_prompt_tokens",
        "max_fill_tokens",
    )

    max_peak: Size | None = None
    max_over_baseline: Size | None = None
    max_kv_loss: Share = 0.3
    min_reached: Share = 0.9
    concurrency: Counts | None = None
    workload: Name | None = None
    requests: Count | None = None
    seconds: Seconds | None = None
    output_tokens: Count | None = None
    long_prompt_tokens: Count | None = None
    max_fill_tokens: Count | None = None


def ladder_of(case: Case, sizes: Sizes, max_sequences: int | None = None) -> list[int]:
    return case.settings(MemorySettings).concurrency or up_to_capacity(sizes.of(LADDER), max_sequences)
