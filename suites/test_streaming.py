"""A stream must equal the non-streaming reply, although one chunk may now hold many tokens.

Through the `openai` client, the joined chunks must equal that reply in content, reasoning, tool calls, finish reason
and usage, also where a character takes several tokens.
"""

from collections.abc import Callable

import pytest

PROPERTIES = {
    "stream_mismatch.content": "The stream has the content of the non-streaming reply.",
    "stream_mismatch.tool_calls": "The stream has the tool calls of the non-streaming reply.",
    "stream_mismatch.reasoning": "The stream has the reasoning of the non-streaming reply.",
    "stream_mismatch.finish_reason": "The stream has the finish reason of the non-streaming reply.",
    "stream_mismatch.usage": "The stream has the usage of the non-streaming reply.",
}


@pytest.mark.spec_check("streaming")
def test_joined_chunks_equal_the_whole_reply(require: Callable[..., None]) -> None:
    require(PROPERTIES)
