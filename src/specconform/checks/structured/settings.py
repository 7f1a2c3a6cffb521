"""The sample sizes. `[checks.structured]` has no key but `level`."""

from specconform._matrix.profiles import PerProfile

PROMPT_SALT = 9
SCHEMAS = PerProfile(quick_on_cpu=5, quick=12, standard=24, thorough=72)
