"""The sample sizes. `[checks.logprobs]` has no key but `level`."""

from specconform._matrix.profiles import PerProfile, Samples

PROMPT_SALT = 8
PROMPTS = Samples(quick_on_cpu=2, quick=6, standard=12, thorough=24)
REPLY_TOKENS = PerProfile(quick_on_cpu=12, quick=32, standard=64, thorough=128)
