"""The keys of `[checks.cold_start]`, and the sample sizes."""

from typing import Annotated

from pydantic import Field

from specconform._matrix.checks import CheckSettings
from specconform._matrix.profiles import Samples
from specconform._matrix.values import Count, Name, Share

PROMPT_SALT = 1
COLD_REQUESTS = 5
FIRST_LOOK = 6  # warm requests, which are enough if the ratio is far above its floor
# The fewest, and the most that are sent while the result is unclear.
WARM_REQUESTS = Samples(quick_on_cpu=(6, 20), quick=(10, 30), standard=(15, 60), thorough=(30, 120))


class ColdStartSettings(CheckSettings):
    traffic_keys = ("workload", "output_tokens")

    min_ratio: Share = 0.5
    max_ttft_delay_ms: Annotated[float, Field(ge=0)] = 500
    workload: Name | None = None
    output_tokens: Count | None = None
