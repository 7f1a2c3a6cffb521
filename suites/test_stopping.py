"""A reply must end exactly where it was asked to, even in the middle of an accepted run.

Stop strings, the end token, the token limit and the context edge are put at every offset of a run, alone and together,
streaming and non-streaming. Text, ids, finish reason and usage must agree.
"""

from collections.abc import Callable

import pytest

PROPERTIES = {
    "lost_text.token_limit": "A reply that reaches its token limit has all its tokens.",
    "lost_text.early_stop": "A reply does not end before it has a reason to.",
    "extra_text.end_token": "Nothing follows the end token.",
    "extra_text.stop_string": "No text follows a stop string.",
    "extra_text.token_limit": "No reply is longer than its token limit.",
    "wrong_text": "The text is what the token ids spell.",
    "wrong_text.several_stop_strings": "Of several stop strings, the first that appears ends the text.",
    "request_failed.context_edge": "A request that fills the context succeeds.",
    "lost_text.context_edge": "A reply that fills the context has all its tokens.",
    "wrong_finish_reason": "The finish reason says why the reply ended.",
    "extra_ids.stop_string": "No token ids follow a stop string.",
    "wrong_usage": "The usage counts the tokens that were sent.",
    "wrong_usage.past_stop": "The usage counts no token after a stop.",
}


@pytest.mark.spec_check("stopping")
def test_replies_end_where_they_should(require: Callable[..., None]) -> None:
    require(PROPERTIES)
