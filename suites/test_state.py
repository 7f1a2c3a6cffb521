"""A request must not depend on the requests before it.

Its reply is right and its drafts are accepted on a prefix-cache hit, on a later turn, after longer, shorter and sampled
requests, and after or beside a cancelled stream. The prefix cache serves as much as it does without speculation.
"""

from collections.abc import Callable

import pytest

PROPERTIES = {
    "wrong_token.new_prompt": "A new prompt gets the baseline's tokens.",
    "wrong_token.cache_hit": "A prompt that hits the prefix cache gets the baseline's tokens.",
    "wrong_token.later_turn": "A later turn of a conversation gets the baseline's tokens.",
    "wrong_token.after_request": "A short or sampled request does not change the next reply.",
    "wrong_token.after_cancel": "A cancelled stream changes no other reply.",
    "lost_text.early_stop": "No reply ends early because of an earlier request.",
    "acceptance_collapse.repeated": "A repeated request has about as many drafts accepted.",
    "lost_cache_reuse": "The prefix cache serves about as much as it does without speculation.",
}


@pytest.mark.spec_check("state")
def test_a_request_does_not_depend_on_earlier_ones(require: Callable[..., None]) -> None:
    require(PROPERTIES)
