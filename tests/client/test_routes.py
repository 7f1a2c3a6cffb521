"""Replies of /v1/responses and /v1/messages that go wrong."""

import pytest
from replies import HEAD, stream, whole

from specconform._evidence.chat import ChatRequest
from specconform._probing.chat import chatting

BODY = {"messages": [{"role": "user", "content": "hi"}], "max_tokens": 9}
USE = {"type": "content_block_start", "index": 0, "content_block": {"type": "tool_use", "name": "f", "input": {}}}
STOP = {"type": "content_block_stop", "index": 0}
END = {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 5}}
NOT_FOUND = [b"HTTP/1.1 404 Not Found\r\nConnection: close\r\n\r\n", None]


def part(text):
    return {"type": "content_block_delta", "index": 0, "delta": {"type": "input_json_delta", "partial_json": text}}


def ask(session_on, route, writes, streamed=True):
    with chatting(session_on(lambda _: writes)) as chat:
        return chat.ask(ChatRequest(topic="t", body=BODY, route=route), stream=streamed)


def test_arguments_that_come_after_their_block_has_stopped_are_lost_as_in_a_client(session_on):
    reply = ask(session_on, "messages", stream(USE, part('{"a"'), STOP, part(": 1}"), END))
    assert ([call.arguments for call in reply.tool_calls], reply.finish, reply.count) == (['{"a"'], "tool_calls", 5)


@pytest.mark.parametrize(
    ("route", "writes", "streamed", "refused"),
    [
        ("messages", NOT_FOUND, False, True),
        ("messages", stream(USE, part("{")), True, False),
        ("messages", stream(USE, part("{"), {"type": "error", "error": {"message": "lost"}}), True, False),
        ("messages", whole({"choices": []}), False, False),
        ("messages", whole({"content": [{"type": "text", "text": 5}], "stop_reason": "end_turn"}), False, False),
        ("responses", stream({"type": "response.created", "response": {"status": "in_progress"}}), True, False),
        ("responses", stream({"type": "response.failed", "response": {"error": {"message": "lost"}}}), True, False),
        ("responses", stream({"type": "error", "message": "lost"}), True, False),
        ("responses", [HEAD, b"<html>", None], False, False),
        ("responses", [None], False, False),
    ],
)
def test_a_cut_failed_or_malformed_reply_is_the_engines_failure(session_on, route, writes, streamed, refused):
    reply = ask(session_on, route, writes, streamed)
    assert (bool(reply.error), reply.refused) == (True, refused)
