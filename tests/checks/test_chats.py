import pytest

from specconform._evidence.chat import ChatReply, ChatRequest
from specconform._evidence.scores import ChatExchange, ChatToken
from specconform.checks._shared.noise import Noise
from specconform.checks.identity import chat_judge

# Each token, and its rivals.
WRITTEN = [
    ("Think", {}),
    (" hard", {" more": 0.2, " less": 3}),
    (".", {}),
    ("</think>", {" Again": 0.1}),
    ("\n\n", {}),
    ("A", {}),
    (" bridge", {}),
    (" spans", {}),
    (" a", {}),
    (" river", {"<|im_end|>": 2.5}),
    (" today", {}),
    (" and", {}),
    (" always", {}),
    (".", {"<|im_end|>": 0.3}),
]
REASONING, CONTENT = "Think hard.", "A bridge spans a river today and always."


def chats(count=4, tokens=(), **fields):
    reply = ChatReply(**{"reasoning": REASONING, "content": CONTENT, "finish": "stop"} | fields)
    tokens = tuple(ChatToken(text=text, rivals=tuple(rivals.items())) for text, rivals in tokens)
    asked = (ChatRequest(topic=str(number), body={"messages": []}) for number in range(count))
    return [ChatExchange(asked=each, command="curl", reply=reply, tokens=tokens) for each in asked]


def judge(ours, theirs=None, differing=(0, 40)):
    return chat_judge.judge(ours, theirs or chats(tokens=WRITTEN), Noise({}, 0), differing)


def counts(violations):
    return {(each.code, each.finding().arm, each.finding().is_red) for each in violations}


@pytest.mark.parametrize(
    "reply",
    [
        {},
        {"reasoning": f"\n{REASONING}\n", "content": f"\n\n{CONTENT}"},
        {"reasoning": "Think more about it.", "content": "Other words."},
        {"reasoning": "Think hard. Again.", "content": "Other words."},
        {"content": CONTENT[:-1]},
    ],
)
def test_a_chat_may_part_from_the_baselines_at_a_near_tie(reply):
    part = judge(chats(**reply))
    assert (part.violations, part.warnings, part.left_out, part.metrics["chats"]) == ([], [], [], 4)


@pytest.mark.parametrize(
    "reply",
    [
        {"reasoning": "", "content": "qxzj kvqx"},
        {"reasoning": "Think less."},
        {"reasoning": "Think qxzj."},
        {"content": ""},
        {"content": "A bridge spans a"},
        {"content": "A bridge spans a river river today and always."},
        {"content": CONTENT.replace(" ", "")},
        {"reasoning": ""},
        {"reasoning": "", "content": f"{REASONING} {CONTENT}"},
    ],
)
def test_any_other_difference_in_reasoning_or_content_is_red(reply):
    (violation,) = judge(chats(**reply)).violations
    assert (violation.code, violation.count, violation.of) == ("wrong_text.chat", 4, 4)


@pytest.mark.parametrize(
    ("rivals", "content", "is_a_tie"),
    [
        (({}, {"\n": 0}, {}), "One two\nfour", False),
        (({}, {}, {"\n": 0}), "One two\nfour", True),
        (({}, {"\n": 0}, {}), "One\ntwo four", True),
        (({}, {"\n": 0}, {"\n": 0, " ": 9}), "One two qxzj", False),
        (({}, {"two": 0, " t": 0}, {}), "One two qxzj", False),
        (({}, {" twofold": 0}, {}), "One twofold", True),
        (({}, {" tw": 0}, {}), "One twos", True),
        (({}, {" tw": 9}, {}), "One twos", False),
        (({}, {" ": 0}, {}), "One twoqxzj", False),
        (({}, {" tw": 0}, {}), "One two", False),
        (({}, {" tw": 0}, {}), "One two的的的", False),
        (({}, {" tw": 0}, {}), "One two000", False),
        (({}, {}, {" t": 0}), "One two t shirts", True),
        (({}, {}, {"four": 0}), "One two four", True),
        (({}, {"": 0}, {"": 0, "<|im_end|>": 0}), "One two qxzj", False),
        (({}, {}, {"": 0}), "One two", True),
        (({}, {}, {"": 0}), "One two 3", True),
        (({}, {}, {" \ufffd": 0}), "One two 三", True),
        (({}, {}, {" \ufffd": 0}), "One two qxzj", False),
        (({"\n": 0}, {}, {}), "One two four", True),
    ],
)
def test_only_a_rival_that_leads_to_the_text_excuses_it(rivals, content, is_a_tie):
    """The last one begins with a newline that a parser has trimmed."""
    theirs = chats(tokens=zip(("One", " two", " three"), rivals, strict=True), reasoning="", content="One two three")
    assert bool(judge(chats(reasoning="", content=content), theirs).violations) != is_a_tie


def test_a_single_chat_that_differs_only_warns():
    part = judge([*chats(1, content="qxzj"), *chats()[1:]])
    assert (part.violations, [each.code for each in part.warnings]) == ([], ["lone_wrong_token"])


@pytest.mark.parametrize(("content", "wrong"), [(CONTENT[:-12], 0), ("", 1)])
def test_only_the_last_tokens_at_the_limit_are_left_to_stopping(content, wrong):
    theirs = chats(tokens=WRITTEN, finish="length")
    assert len(judge(chats(content=content, finish="length"), theirs).violations) == wrong


@pytest.mark.parametrize(("differing", "wrong", "left_out"), [((0, 40), 1, 0), ((30, 40), 0, 1)])
def test_without_logprobs_chats_may_differ_only_as_often_as_other_outputs(differing, wrong, left_out):
    part = judge(chats(content="Other words."), chats(), differing)
    assert (len(part.violations), len(part.left_out)) == (wrong, left_out)


def test_a_failure_is_red_unless_the_baseline_shares_it_and_some_chats_work():
    failing, refusing, fine = chats(error="HTTP 500"), chats(error="HTTP 400", refused=True), chats()
    assert counts(chat_judge.failures(failing, fine)) == {("chat_failed.error", "speculative", True)}
    assert counts(chat_judge.failures(refusing, fine)) == {("chat_failed.refused", "speculative", True)}
    assert counts(chat_judge.failures(failing, refusing)) == {("chat_failed.always", "both", True)}
    some = [*failing[:2], *fine[2:]]
    assert counts(chat_judge.failures(some, some)) == {("chat_failed.error", "both", False)}
    assert (chat_judge.failures(fine, failing), bool(judge(fine, failing).unclear)) == ([], True)


def test_chats_that_the_baseline_fails_excuse_no_others():
    failing, fine = chats(6, error="HTTP 500"), chats(6)
    theirs = [*failing[:2], *fine[2:]]
    for ours, red in (failing, 4), ([*fine[:4], *failing[4:]], 2):
        assert sum(each.count for each in chat_judge.failures(ours, theirs) if each.finding().is_red) == red


@pytest.mark.parametrize(("words", "wrong"), [(57, 0), (25, 1), (120, 1)])
def test_a_long_chat_at_its_limit_may_differ_by_a_few_tokens_only(words, wrong):
    written = [*WRITTEN[:5], *[(" word", {})] * 60]
    theirs = chats(tokens=written, content="word " * 60, finish="length")
    assert len(judge(chats(content="word " * words, finish="length"), theirs).violations) == wrong
