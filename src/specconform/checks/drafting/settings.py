"""The sample sizes. `[checks.drafting]` has no key but `level`."""

from specconform._matrix.profiles import PerProfile

PROMPT_SALT = 5
STEPS_PER_REPLY = PerProfile(quick_on_cpu=3, quick=8, standard=8, thorough=16)
LONGEST_PROMPT = PerProfile(quick_on_cpu=2**10, quick=2**15, standard=2**17, thorough=2**18)
