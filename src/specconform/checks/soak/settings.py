"""The keys of `[checks.soak]`, and the sample sizes."""

from pydantic import Field

from specconform._matrix.checks import CheckSettings
from specconform._matrix.profiles import PerProfile
from specconform._matrix.values import Seconds

PROMPT_SALT = 12
REQUESTS_PER_ROUND = PerProfile(quick_on_cpu=6, quick=18, standard=36, thorough=66)
# 2,000 show a fault in 1 of 400 chats 99 times in 100.
TOOL_CHATS = PerProfile(quick_on_cpu=500, quick=1000, standard=2000, thorough=4000, larger_on_cpu=1000)
TOOL_CONCURRENCY = PerProfile(quick_on_cpu=4, quick=16, standard=32, thorough=64, larger_on_cpu=8)


class SoakSettings(CheckSettings):
    traffic_keys = ("seconds", "tool_chats")

    seconds: Seconds = 600
    tool_chats: int | None = Field(default=None, ge=0)
