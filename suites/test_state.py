"""A request must not depend on the requests before it.

Its reply is right and its drafts are accepted on a prefix-cache hit, on a later turn, after longer, shorter and sampled
requests, and after or beside a cancelled stream. The prefix cache serves as much as it does without speculation.
Blocks that speculation wrote can be built on, and routes that change the server's state leave it as it was.
"""

from collections.abc import Callable

import pytest

PROPERTIES = {
    "wrong_token.new_prompt": "A new prompt gets the baseline's tokens.",
    "wrong_token.cache_hit": "A prompt that hits the prefix cache gets the baseline's tokens.",
    "wrong_token.later_turn": "A later turn of a conversation gets the baseline's tokens.",
    "wrong_token.after_request": "A short or sampled request does not change the next reply.",
    "wrong_token.after_cancel": "A cancelled stream changes no other reply.",
    "wrong_token.block_boundary": "A reply is right where it crosses a cache block's boundary.",
    "wrong_token.speculated_block": "A request that reuses blocks written during speculation gets the right tokens.",
    "wrong_token.after_reset": "Replies are the same after the cache is reset.",
    "wrong_token.after_restore": "Replies are the same after a slot is saved and restored.",
    "wrong_token.after_sleep": "Replies are the same after sleeping and waking.",
    "wrong_token.after_deep_sleep": "Replies are the same after sleeping and reloading the weights.",
    "lost_text.early_stop": "No reply ends early because of an earlier request.",
    "acceptance_collapse.repeated": "A repeated request has about as many drafts accepted.",
    "acceptance_collapse.after_reset": "About as many drafts are accepted after the cache is reset.",
    "acceptance_collapse.after_restore": "About as many drafts are accepted after a slot is saved and restored.",
    "acceptance_collapse.after_sleep": "About as many drafts are accepted after sleeping and waking.",
    "acceptance_collapse.after_deep_sleep": "About as many drafts are accepted after the weights are reloaded.",
    "memory_leak.after_reset": "Memory does not grow each time after the cache is reset.",
    "memory_leak.after_restore": "Memory does not grow each time after a slot is saved and restored.",
    "memory_leak.after_sleep": "Memory does not grow each time after sleeping and waking.",
    "memory_leak.after_deep_sleep": "Memory does not grow each time after sleeping and reloading the weights.",
    "lost_cache_reuse": "The prefix cache serves about as much as it does without speculation.",
}


@pytest.mark.spec_check("state")
def test_a_request_does_not_depend_on_earlier_ones(require: Callable[..., None]) -> None:
    require(PROPERTIES)
