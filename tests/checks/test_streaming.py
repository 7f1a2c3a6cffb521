"""When a difference between a stream and the whole reply counts."""

import pytest

from specconform._checks.streaming import ROUNDS, standing
from specconform._evidence.chat import Answer, Question, ToolCall
from specconform._evidence.streaming import Comparison


def said(content, finish="stop"):
    return Answer(content=content, finish=finish, count=3)


def called(arguments):
    return Answer(tool_calls=(ToolCall(name="f", arguments=arguments),), finish="tool_calls", count=3)


A, B, C = said("a cat"), said("a cap"), said("a car")


@pytest.mark.parametrize(
    ("whole", "streamed", "expected"),
    [
        ([A], [said("\n\na cat\n")], "equal"),
        ([called('{"a":"\\u00e9"}')], [called('{ "a": "é" }')], "equal"),
        ([said("a cat \ufffd", "length")], [said("a c", "length")], "equal"),
        ([A, B], [B], "equal"),
        ([A] * (ROUNDS - 1), [B] * (ROUNDS - 1), "open"),
        ([A, A, C], [B, B, B], "unsteady"),
        ([C] + [A] * (ROUNDS - 1), [B] * ROUNDS, "different"),
        ([A] * ROUNDS, [said("a c")] * ROUNDS, "different"),
        ([A], [Answer(error="it broke")], "different"),
    ],
)
def test_standing(whole, streamed, expected):
    comparison = Comparison(question=Question(topic="chat", body={}), command="", whole=whole, streamed=streamed)
    assert standing(comparison) == expected
