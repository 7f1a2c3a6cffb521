"""Speculation must not change what the model says.

Prompts go in as token ids, alone and in batches of mixed length. Each output must equal the baseline's, in tokens and
in length, except for near-ties that lie within the noise that the baseline shows against itself.
"""

from collections.abc import Callable

import pytest

PROPERTIES = {
    "template_drops_input": "The chat template keeps every word of the user's messages.",
    "wrong_token.alone": "A request that is sent alone gets the baseline's tokens.",
    "wrong_token.batched": "A request in a batch gets the baseline's tokens.",
    "wrong_token.long_reply": "A long reply keeps to the baseline's tokens to its end.",
    "wrong_token.short_prompt": "A prompt of a few tokens gets the baseline's tokens.",
    "request_failed.short_prompt": "A prompt of a few tokens gets a reply.",
    "excess_flips": "Near-ties flip no more often than the baseline's noise explains.",
    "lost_text.token_limit": "A reply that reaches its token limit has all its tokens.",
    "lost_text.early_stop": "A reply does not end before the baseline's does.",
    "extra_text": "A reply does not run on after the baseline's has ended.",
    "not_exact": 'With mode = "exact", no token differs at all.',
}


@pytest.mark.spec_check("identity")
def test_greedy_output_matches_the_baseline(require: Callable[..., None]) -> None:
    require(PROPERTIES)
