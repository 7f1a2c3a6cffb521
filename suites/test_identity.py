"""Speculation must not change what the model says.

Prompts go in as token ids, alone and in batches of mixed length. Each output must equal the baseline's, in tokens and
in length, except for near-ties that lie within the noise that the baseline shows against itself. The same
holds on the chat route, and for a sample of the replies that the other checks get.
"""

from collections.abc import Callable

import pytest

PROPERTIES = {
    "template_drops_input": "The chat template keeps every word of the user's messages.",
    "wrong_token.alone": "A request that is sent alone gets the baseline's tokens.",
    "wrong_token.batched": "A request in a batch gets the baseline's tokens.",
    "wrong_token.long_reply": "A long reply keeps to the baseline's tokens to its end.",
    "wrong_token.short_prompt": "A prompt of a few tokens gets the baseline's tokens.",
    "wrong_token.high_concurrency": "The replies that other checks get under load have the baseline's tokens.",
    "wrong_token.long_prompt": "So have their replies to long prompts.",
    "wrong_token.preemption": "So have their replies while the server preempts requests.",
    "wrong_token.sampled": "Their sampled replies have tokens that the baseline could draw.",
    "different_template": "Both arms render the same messages alike.",
    "chat_failed.always": "The chat route works in at least one arm.",
    "chat_failed.error": "A chat that the baseline answers does not fail.",
    "chat_failed.refused": "A chat that the baseline answers is not refused.",
    "wrong_text.chat": "A chat gets the baseline's reasoning and content.",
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
