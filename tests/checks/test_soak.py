import random

import pytest
from evidence import DRAFTED, arms, found, recorded, warned

from specconform._evidence.chat import ChatReply, ChatRequest, ToolCall
from specconform._evidence.run import CpuUse, Interference
from specconform._evidence.traffic import SpecDecodeCounts
from specconform.checks.soak.evidence import Round, Soak, ToolChat
from specconform.checks.soak.judge import stays_level
from specconform.checks.soak.tool_chats import is_complete

MIB = 2**20


def soak(count=60, accepted=lambda _: 1, speed=lambda _: 1, memory=lambda _: 0, host=lambda _: 0, scatter=0.05):
    """Each function gets the share of the soak that has passed. Memory is in MiB a request."""
    luck = random.Random(0)
    return Soak(
        rounds=tuple(
            Round(
                requests=10,
                tokens=1000,
                seconds=luck.lognormvariate(0, scatter) / speed(n / count),
                drafts=SpecDecodeCounts(
                    steps=400, proposed=1200, accepted=round(luck.gauss(600, 20) * accepted(n / count))
                ),
                memory=round(MIB * (1000 + luck.random() + 10 * count * memory(n / count))),
                host_memory=round(MIB * (500 + 10 * count * host(n / count))),
            )
            for n in range(count)
        )
    )


def judge(ours, theirs=None):
    return stays_level(arms(ours, theirs or soak()))


@pytest.mark.parametrize("memory", [lambda _: 0, lambda age: 5 * min(age, 0.5), lambda age: age > 0.8])
def test_a_level_server_passes_although_its_pools_fill(memory):
    assert judge(soak(memory=memory)).verdict == "pass"


@pytest.mark.parametrize(
    ("wear", "trend"),
    [
        ({"accepted": lambda age: 1 - age / 2}, "acceptance"),
        ({"accepted": lambda age: 1 if age < 0.6 else 0}, "acceptance"),
        ({"speed": lambda age: 1 - age * 0.7}, "speed"),
        ({"memory": lambda age: age}, "memory"),
        ({"host": lambda age: age}, "memory"),
    ],
)
def test_each_kind_of_wear_fails_alone(wear, trend):
    judgement = judge(soak(**wear))
    assert (judgement.verdict, judgement.metrics["faults"]) == ("fail", trend)


def test_growth_that_the_baseline_has_too_warns_and_hides_nothing():
    cache = soak(memory=lambda age: age)
    assert (judge(cache, cache).verdict, found(judge(cache, cache), "both")) == ("pass", {"memory_leak": 1})
    assert judge(soak(memory=lambda age: 5 * age), cache).verdict == "fail"
    assert judge(soak(memory=lambda age: age, accepted=lambda age: 1 - age), cache).metrics["faults"] == "acceptance"


@pytest.mark.parametrize(
    "weak",
    [{"count": 11}, {"count": 12, "speed": lambda age: 1 - 0.7 * age, "scatter": 0.4}, {"accepted": lambda _: 0}],
)
def test_too_little_evidence_passes_nothing(weak):
    assert judge(soak(**weak)).verdict == "inconclusive"


def test_busy_cores_hide_a_fall_in_speed_but_no_leak():
    busy = {"from second 0": Interference(cpu=CpuUse(seconds=10, cores=2, foreign=10, waited=8))}
    slower, leaking = soak(speed=lambda age: 1 - age * 0.7), soak(memory=lambda age: age)
    assert [judge(recorded(each, interference=busy)).verdict for each in (slower, leaking)] == ["inconclusive", "fail"]
    assert judge(recorded(leaking, foreign_pids=("77",))).verdict == "inconclusive"


def with_chats(*incomplete, sent=2000):
    chat = ToolChat(
        question=ChatRequest(topic="tool chats", body={}),
        command="curl",
        sent=sent,
        preambles=("I will save it.",),
        incomplete=incomplete,
        drafts=DRAFTED,
    )
    return Soak(rounds=soak().rounds, tool_chats=(chat,))


ENDED = ChatReply(reasoning="I should call it.", finish="stop")
EMPTY = "empty_tool_call.under_load"


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (ENDED, "missing_tool_call.under_load"),
        (ChatReply(content="I will save it.\n", finish="stop"), "missing_tool_call.under_load"),
        (ChatReply(tool_calls=(ToolCall(name="f", arguments='{"a'),), finish="tool_calls"), "invalid_json.under_load"),
        (ChatReply(tool_calls=(ToolCall(name="f", arguments="{}"),), finish="tool_calls"), EMPTY),
        (ChatReply(error="HTTP 500"), "request_failed"),
        (ChatReply(content="It was saved already.", finish="stop"), None),
        (ChatReply(reasoning="Wait.", finish="length"), None),
    ],
)
def test_a_lost_call_fails_and_the_models_own_choice_does_not(reply, code):
    assert not is_complete(reply)
    judgement = judge(with_chats(*[reply] * 5), with_chats())
    assert (judgement.verdict, found(judgement)) == (("fail", {code: 5}) if code else ("pass", {}))


def test_lost_calls_are_held_against_the_baselines():
    ours = with_chats(*[ENDED] * 5)
    alike = judge(ours, with_chats(ENDED, ENDED))
    assert (alike.verdict, found(alike, "both")) == ("pass", {"missing_tool_call.under_load": 5})
    assert judge(with_chats(*[ENDED] * 50), with_chats(ENDED)).verdict == "fail"
    assert stays_level(arms(ours, None)).verdict == "error"


def test_one_lost_call_only_warns_and_needs_no_baseline():
    judgement = stays_level(arms(with_chats(ENDED), None))
    assert (judgement.verdict, warned(judgement)) == ("pass", ["lone_lost_call"])


def by_prompt(reply, counts):
    chats = (with_chats(*[reply] * count, sent=125).tool_chats[0] for count in counts)
    asked = (ChatRequest(topic="tool chats", body={"n": number}) for number in range(len(counts)))
    own = (chat.model_copy(update={"question": question}) for chat, question in zip(chats, asked, strict=True))
    return Soak(rounds=soak().rounds, tool_chats=tuple(own))


@pytest.mark.parametrize(
    "reply", [ChatReply(content='_call>{"name": "f"}', finish="stop"), ChatReply(reasoning="!!!", finish="length")]
)
@pytest.mark.parametrize(
    ("ours", "theirs", "red"),
    [
        ([125] * 16, [0] * 16, 2000),
        ([2] * 12 + [0] * 4, [0] * 16, 24),
        ([60] * 16, [3] * 16, 960),
        ([125] * 3 + [0] * 13, [0] * 16, 0),  # a near-tie decides all the chats of a prompt
        ([9] * 16, [8] * 16, 0),
        ([125] * 3 + [1] * 13, [2] * 16, 0),
    ],
)
def test_chats_without_a_call_are_red_if_most_prompts_have_more_than_the_baselines(reply, ours, theirs, red):
    judgement = judge(by_prompt(reply, ours), by_prompt(reply, theirs))
    assert (found(judgement), found(judgement, "both")) == ({"missing_tool_call.under_load": red} if red else {}, {})
