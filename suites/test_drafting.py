"""A drafter that is loaded must be used, and counted correctly.

Every request that suits the drafter gets drafts of k tokens: the first and the last, repeated or new, streamed, with
the prompt cache off, with a prompt as long as the context, and under load. The counters agree with each other and with
the tokens delivered.
"""

from collections.abc import Callable

import pytest

PROPERTIES = {
    "no_drafts": "The server drafts tokens.",
    "idle_drafter.new_request": "It drafts on a new request.",
    "idle_drafter.later_request": "It still drafts after other requests.",
    "idle_drafter.long_prompt": "It drafts after a prompt as long as the context.",
    "idle_drafter.cache_off": "It drafts when a request bypasses the prefix cache.",
    "idle_drafter.streamed": "It drafts on a streamed request.",
    "acceptance_collapse.repeated": "A repeated request has about as many drafts accepted.",
    "acceptance_collapse.under_load": "Requests in a batch have about as many drafts accepted.",
    "wrong_k": "A draft has k tokens.",
    "too_few_drafts": "Every step has a draft.",
    "wrong_counters": "The draft counters agree with each other and with the tokens delivered.",
}


@pytest.mark.spec_check("drafting")
def test_every_suitable_request_is_drafted(require: Callable[..., None]) -> None:
    require(PROPERTIES)
