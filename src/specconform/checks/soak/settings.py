"""The keys of `[checks.soak]`, and the sample sizes."""

from specconform._matrix.checks import CheckSettings
from specconform._matrix.profiles import PerProfile
from specconform._matrix.values import Seconds

PROMPT_SALT = 12
REQUESTS_PER_ROUND = PerProfile(quick_on_cpu=6, quick=18, standard=36, thorough=66)


class SoakSettings(CheckSettings):
    traffic_keys = ("seconds",)

    seconds: Seconds = 600
