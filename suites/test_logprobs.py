"""Logprobs must be real, also for tokens that came from a draft.

Each token has one, with its alternatives, whether the request is alone, streamed or in a batch, and so has each token
of the prompt where the engine scores prompts. They equal the baseline's apart from its own noise.
"""

from collections.abc import Callable

import pytest

PROPERTIES = {
    "missing_logprobs": "There is one logprob for each token.",
    "invalid_logprob": "Each logprob is finite, is no placeholder, and has its alternatives.",
    "wrong_logprob.generated": "The logprobs of generated tokens are the baseline's.",
    "wrong_logprob.batched": "They are also the baseline's in a mixed batch.",
    "wrong_logprob.prompt": "The logprobs of prompt tokens are the baseline's.",
}


@pytest.mark.spec_check("logprobs")
def test_each_token_has_a_real_logprob(require: Callable[..., None]) -> None:
    require(PROPERTIES)
