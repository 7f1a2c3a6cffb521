"""The sample sizes. `[checks.streaming]` has no key but `level`."""

from specconform._matrix.profiles import Samples

PROMPT_SALT = 7
VARIANTS_PER_OFFSET = Samples(quick_on_cpu=1, quick=1, standard=2, thorough=4)
COMPLETION_VARIANTS = Samples(quick_on_cpu=2, quick=8, standard=16, thorough=32)
# Each other topic thinks in one variant. Every variant is one more offset at which thinking can end within a step.
THINKING_CHATS = Samples(quick_on_cpu=2, quick=3, standard=3, thorough=8)
# In a batch, a long reply seldom comes out the same twice. So many are then sent alone.
THINKING_ALONE = Samples(quick_on_cpu=1, quick=1, standard=2, thorough=6)
