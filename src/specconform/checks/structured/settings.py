"""The sample sizes. `[checks.structured]` has no key but `level`."""

from specconform._matrix.profiles import Samples

PROMPT_SALT = 9
SCHEMAS = Samples(quick_on_cpu=5, quick=12, standard=24, thorough=72)
# Of a model that thinks. Each is one more offset at which its thinking can end within a step.
THINKING_REPLIES = Samples(quick_on_cpu=4, quick=6, standard=12, thorough=36)
THINKING_CALLS = Samples(quick_on_cpu=1, quick=2, standard=4, thorough=12)
