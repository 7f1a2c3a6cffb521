"""When a difference between a stream and the whole reply counts."""

import pytest
from evidence import DRAFTED, arms, found, warned

from specconform._evidence.chat import ChatReply, ChatRequest, ToolCall
from specconform.checks.streaming.differences import ROUNDS, has_forked, standing
from specconform.checks.streaming.evidence import Answered, StreamPair, StreamPairs
from specconform.checks.streaming.judge import equals_non_streaming, on_shared_topics


def said(content, finish="stop"):
    return ChatReply(content=content, finish=finish, count=3, drafts=DRAFTED)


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


CHAT = ChatRequest(topic="chat", body={})
MESSAGES = ChatRequest(topic="/v1/messages", body={}, route="messages")


def pair(question, non_streaming, streamed, rounds=ROUNDS):
    return StreamPair(
        question=question, command="", non_streaming=[non_streaming] * rounds, streamed=[streamed] * rounds
    )


def made(*comparisons, **fields):
    return StreamPairs(comparisons=(pair(CHAT, A, A), *comparisons), **fields)


def thought(text, count):
    return ChatReply(reasoning=f"The user wants it again. {text}", content="a cat", finish="stop", count=count)


@pytest.mark.parametrize(
    ("streamed", "forked"),
    [
        (thought("I will say it", 600), False),
        (thought("I will say it", 598), False),
        (thought("I will say \ufffd now.", 600), False),
        (thought("So I repeat the words.", 603), True),
    ],
)
def test_a_parsers_loss_is_not_taken_for_a_near_tie(streamed, forked):
    assert has_forked(pair(CHAT, thought("I will say it now.", 600), streamed, rounds=1)) == forked


def test_another_route_has_its_own_code_unless_the_chat_route_has_the_fault_too():
    other_chat = ChatRequest(topic="chat", body={"max_tokens": 1})
    healthy = StreamPairs(comparisons=(pair(MESSAGES, A, A), pair(other_chat, A, A)))
    alone, both = made(pair(MESSAGES, A, B)), made(pair(MESSAGES, A, B), pair(other_chat, A, B))
    assert found(equals_non_streaming(arms(alone, healthy))) == {"stream_mismatch.messages_route": 1}
    assert found(equals_non_streaming(arms(both, healthy))) == {"stream_mismatch.content": 2}


def test_a_finding_on_a_route_that_the_approved_run_did_not_try_is_not_new():
    odd = made(pair(MESSAGES, A, B))
    now = arms(odd, odd)
    assert on_shared_topics(now, arms(made(pair(MESSAGES, A, A)))) == {("stream_mismatch.messages_route", "both"): 1}
    assert not on_shared_topics(now, arms(made()))


@pytest.mark.parametrize(
    ("said_so", "baselines", "codes", "warnings"),
    [
        ("bad request", A, {"request_failed": 1}, []),
        ("grammars do not work with drafts", A, {}, ["refused.tool_choice"]),
        ("bad request", ChatReply(error="no parser", refused=True), {}, []),
    ],
)
def test_a_refusal_is_red_unless_it_names_a_setting_or_the_baseline_refuses_too(said_so, baselines, codes, warnings):
    question = ChatRequest(topic="tool calls", body={"tools": [], "tool_choice": "required"})
    ours = made(unserved=[Answered(question=question, command="", reply=ChatReply(error=said_so, refused=True))])
    theirs = StreamPairs(comparisons=(), answers=[Answered(question=question, command="", reply=baselines)])
    judgement = equals_non_streaming(arms(ours, theirs))
    assert (found(judgement), warned(judgement)) == (codes, warnings)
    assert any(each.startswith("tool calls") for each in judgement.left_out) == (not codes)


def test_words_that_the_baseline_does_not_repeat_either_are_no_wrong_reply():
    questions = [MESSAGES.model_copy(update={"body": {"max_tokens": limit}}) for limit in range(4)]
    ours = made(*(pair(each, B, B).model_copy(update={"words": ("cat",)}) for each in questions))
    for replies, codes in ([A] * 4, {"wrong_reply.messages_route": 4}), ([A, A, A, C], {}):
        answers = [Answered(question=q, command="", reply=r) for q, r in zip(questions, replies, strict=True)]
        assert found(equals_non_streaming(arms(ours, StreamPairs(comparisons=(), answers=answers)))) == codes
