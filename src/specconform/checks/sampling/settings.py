"""The sample sizes. `[checks.sampling]` has no key but `level`."""

from specconform._matrix.profiles import PerProfile, Samples

PROMPT_SALT = 10
PROMPTS = Samples(quick_on_cpu=1, quick=4, standard=8, thorough=16)
REPLY_TOKENS = PerProfile(quick_on_cpu=12, quick=24, standard=32, thorough=48)
CONCURRENCY = PerProfile(quick_on_cpu=2, quick=4, standard=8, thorough=8)
PENALTY_SETTINGS = PerProfile(quick_on_cpu=3, quick=6, standard=6, thorough=6)
TOP_K_SAMPLES_PER_PROMPT = Samples(quick_on_cpu=5, quick=6, standard=8, thorough=8)
PAIRS = Samples(quick_on_cpu=2, quick=4, standard=8, thorough=16)
TEMPERATURES = PerProfile[tuple[float, ...]](
    quick_on_cpu=(0.3, 0.7), quick=(0.3, 0.7), standard=(0.1, 0.3, 0.6, 0.7, 0.9), thorough=(0.1, 0.3, 0.6, 0.7, 0.9)
)
