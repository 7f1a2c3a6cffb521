"""A stream must equal the non-streaming reply, although one chunk may now hold many tokens.

Through the `openai` client, the joined chunks must equal that reply in content, reasoning, tool calls, finish reason
and usage, also where a character takes several tokens. The same holds on /v1/responses and /v1/messages, with an image
and with each LoRA adapter, wherever the baseline serves them.
"""

from collections.abc import Callable

import pytest

PROPERTIES = {
    "request_failed.responses_route": "/v1/responses answers, if the baseline's does.",
    "request_failed.messages_route": "/v1/messages answers, if the baseline's does.",
    "request_failed.image": "A chat with an image is answered, if the baseline answers it.",
    "request_failed.lora": "Each of the baseline's LoRA adapters is served.",
    "wrong_reply.responses_route": "/v1/responses repeats the words that the baseline repeats.",
    "wrong_reply.messages_route": "/v1/messages repeats the words that the baseline repeats.",
    "wrong_reply.image": "A chat with an image gets the baseline's reply, near-ties aside.",
    "wrong_reply.lora": "A chat with a LoRA adapter gets the baseline's reply, near-ties aside.",
    "ignored_input.image": "An image that changes the baseline's replies changes these too.",
    "ignored_input.lora": "A LoRA adapter that changes the baseline's replies changes these too.",
    "stream_mismatch.content": "The stream has the content of the non-streaming reply.",
    "stream_mismatch.tool_calls": "The stream has the tool calls of the non-streaming reply.",
    "stream_mismatch.reasoning": "The stream has the reasoning of the non-streaming reply.",
    "stream_mismatch.finish_reason": "The stream has the finish reason of the non-streaming reply.",
    "stream_mismatch.usage": "The stream has the usage of the non-streaming reply.",
    "stream_mismatch.responses_route": "A stream of /v1/responses equals its non-streaming reply.",
    "stream_mismatch.messages_route": "A stream of /v1/messages equals its non-streaming reply.",
    "stream_mismatch.image": "With an image, the stream equals the non-streaming reply.",
    "stream_mismatch.lora": "With a LoRA adapter, the stream equals the non-streaming reply.",
}


@pytest.mark.spec_check("streaming")
def test_joined_chunks_equal_the_whole_reply(require: Callable[..., None]) -> None:
    require(PROPERTIES)
