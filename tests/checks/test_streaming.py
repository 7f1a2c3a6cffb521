"""When a difference between a stream and the whole reply counts."""

import pytest

from specconform._evidence.chat import ChatReply, ChatRequest, ToolCall
from specconform.checks.streaming.evidence import StreamPair
from specconform.checks.streaming.judge import ROUNDS, standing


def said(content, finish="stop"):
    return ChatReply(content=content, finish=finish, count=3)


def called(arguments):
    return ChatReply(tool_calls=(ToolCall(name="f", arguments=arguments),), finish="tool_calls", count=3)


A, B, C = said("a cat"), said("a cap"), said("a car")


@pytest.mark.parametrize(
    ("non_streaming", "streamed", "expected"),
    [
        ([A], [said("\n\na cat\n")], "equal"),
        ([called('{"a":"\\u00e9"}')], [called('{ "a": "é" }')], "equal"),
        ([said("a cat \ufffd", "length")], [said("a c", "length")], "equal"),
        ([A, B], [B], "equal"),
        ([A] * (ROUNDS - 1), [B] * (ROUNDS - 1), "open"),
        ([A, A, C], [B, B, B], "unsteady"),
        ([C] + [A] * (ROUNDS - 1), [B] * ROUNDS, "different"),
        ([A] * ROUNDS, [said("a c")] * ROUNDS, "different"),
        ([A], [ChatReply(error="it broke")], "different"),
    ],
)
def test_standing(non_streaming, streamed, expected):
    comparison = StreamPair(
        question=ChatRequest(topic="chat", body={}), command="", non_streaming=non_streaming, streamed=streamed
    )
    assert standing(comparison) == expected
