"""The sample sizes. `[checks.streaming]` has no key but `level`."""

from specconform._matrix.profiles import PerProfile

PROMPT_SALT = 7
VARIANTS_PER_OFFSET = PerProfile(quick_on_cpu=1, quick=1, standard=2, thorough=4)
COMPLETION_VARIANTS = PerProfile(quick_on_cpu=2, quick=8, standard=16, thorough=32)
