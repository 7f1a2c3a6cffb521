"""The keys of `[checks.stopping]`, and the sample sizes."""

from specconform._matrix.checks import CheckSettings
from specconform._matrix.profiles import Samples

PROMPT_SALT = 6
RUNS_SWEPT = Samples(quick_on_cpu=1, quick=2, standard=3, thorough=4)
SEARCH_EXAMPLES = Samples(quick_on_cpu=10, quick=60, standard=200, thorough=600)


class StoppingSettings(CheckSettings):
    traffic_keys = ("context_edge",)

    context_edge: bool = True
