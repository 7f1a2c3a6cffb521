"""The sample sizes. `[checks.state]` has no key but `level`."""

from specconform._matrix.profiles import PerProfile, Samples

PROMPT_SALT = 11
ROUNDS = Samples(quick_on_cpu=1, quick=2, standard=4, thorough=8)
LATER_TURNS = PerProfile(quick_on_cpu=1, quick=2, standard=3, thorough=3)
REPLY_TOKENS = PerProfile(quick_on_cpu=12, quick=24, standard=32, thorough=32)
LONG_PROMPT_TOKENS = PerProfile(quick_on_cpu=0, quick=2304, standard=4608, thorough=8192)
BOUNDARY_TOKENS = PerProfile(quick_on_cpu=128, quick=256, standard=512, thorough=2048)  # before the boundary, at least
STEPS_CROSSED = Samples(quick_on_cpu=1, quick=1, standard=2, thorough=3)  # verify steps whose every offset is tried
