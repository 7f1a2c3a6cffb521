"""What acceptance and speedup make of lengths, turns, batches and thinking."""

from dataclasses import replace
from unittest.mock import Mock

import pytest
from evidence import arms, case, recorded, reply, traffic, warned
from speeds import plain, speeds

from specconform._evidence.run import Fault, Interference
from specconform._evidence.traffic import SpecDecodeCounts, total
from specconform._probing.thinking import Thinking, detect
from specconform.checks.acceptance import compare
from specconform.checks.acceptance.evidence import Acceptance, AcceptanceSample
from specconform.checks.acceptance.judge import reaches_floor
from specconform.checks.acceptance.units import units_of
from specconform.checks.speedup.evidence import LONG_PROMPTS, LongPrompts
from specconform.checks.speedup.judge import pays_off
from specconform.engines.client import Completion


def counted(name, accepted, steps=20, **fields):
    return reply(name, drafts=SpecDecodeCounts(steps=steps, proposed=3 * steps, accepted=accepted), **fields)


def wave(*replies, by_request=True):
    drafts = total(each.drafts for each in replies)
    return traffic(replies if by_request else [r.model_copy(update={"drafts": None}) for r in replies], drafts=drafts)


def acceptance(waves, method="draft"):
    evidence = Acceptance(samples=(AcceptanceSample(workload="chat", concurrency=1, waves=tuple(waves)),))
    return reaches_floor(arms(evidence), case(method=method), "chat", 1).metrics


def test_accept_length_is_given_by_prompt_length_where_several_lengths_have_a_few_requests():
    short = [counted(f"s{n}", 40, prompt_tokens=900) for n in range(4)]
    long = [counted(f"l{n}", 10, prompt_tokens=8000 + n) for n in range(3)]
    metrics = acceptance([wave(*short, *long, counted("rare", 0, prompt_tokens=30000))])
    by_length = {name: value for name, value in metrics.items() if name.startswith("up_to") and name.endswith("length")}
    assert by_length == {"up_to_1024_length": 3, "up_to_8192_length": 1.5}
    assert not any(name.startswith("up_to") for name in acceptance([wave(*short, *long[:2])]))


def test_tokens_per_step_counts_the_steps_without_a_draft():
    metrics = acceptance([wave(counted(f"p{n}", 6, steps=2, count=66)) for n in range(4)], "ngram")
    assert (metrics["length"], metrics["tokens_per_step"]) == (4, 1.1)


def test_the_turns_of_a_conversation_are_one_value():
    turns = [counted(name + turn, 40) for turn in ("", "~turn2") for name in "ab"]
    assert [sorted(unit.prompts) for unit in units_of([wave(*turns)])] == [["a", "a~turn2"], ["b", "b~turn2"]]


@pytest.mark.parametrize("by_request", [True, False])
def test_a_batch_is_paired_with_the_same_prompts_that_an_approved_run_sent_alone(by_request):
    replies = [counted(f"p{n}", 30 + n) for n in range(7)]
    alone = [wave(each, by_request=by_request) for each in replies[:6]]
    batched = [*alone[:2], wave(*replies[2:5], by_request=by_request), wave(*replies[5:], by_request=by_request)]
    pairs = compare._pairs(alone, batched)
    assert [len(then.texts) for then, _ in pairs] == ([1] * 6 if by_request else [1, 1, 3])
    assert all(then == now for then, now in pairs)


def with_ladder(evidence, *timings, finished=True):
    """Each timing is the seconds to the first token, and the tokens a second after it."""
    replies = [
        reply(prompt_tokens=16384, count=65, first_token=wait, last_token=wait + 64 / rate, chunks=20)
        for wait, rate in timings
    ]
    ladder = LongPrompts(workload="code", rungs=(traffic(replies),) if replies else (), finished=finished)
    return evidence.model_copy(update={"long_prompts": ladder})


def speedup(ours, theirs):
    return pays_off(arms(ours, theirs), replace(case(checks_on=("speedup",)), device="gpu"), "code", 1)


@pytest.mark.parametrize(
    ("timings", "slow"),
    [
        ([(5.2, 120), (5.2, 110)], False),
        ([(30, 40), (5.2, 110)], False),  # the first compiled kernels
        ([(5.2, 16), (5.2, 16)], True),
        ([(10, 110), (10, 110)], True),
    ],
)
def test_a_long_prompt_is_slow_if_both_requests_decode_slowly_or_wait_long(timings, slow):
    judgement = speedup(with_ladder(speeds(150), *timings), with_ladder(plain(), (5, 71)))
    assert (judgement.verdict, warned(judgement)) == ("pass", ["low_speedup.long_prompt"] * slow)
    assert judgement.metrics["at_16384_decode_speedup"] == round(max(rate for _, rate in timings) / 71, 3)


def test_long_prompts_that_were_disturbed_or_that_the_baseline_lacks_are_left_out():
    slow, theirs = with_ladder(speeds(150), (20, 16)), with_ladder(plain(), (5, 71))
    disturbed = recorded(slow, interference={LONG_PROMPTS: Interference(suspended=15)})
    for judgement in speedup(disturbed, theirs), speedup(slow, plain()):
        assert (judgement.verdict, judgement.warnings, len(judgement.left_out)) == ("pass", (), 1)


def test_a_crash_on_a_long_prompt_is_red():
    crashed = recorded(with_ladder(speeds(150), finished=False), fault=Fault(kind="crash", message="it died"))
    judgement = speedup(crashed, plain())
    assert ([each.code for each in judgement.findings], judgement.advisory) == (["crash"], False)


def test_speed_up_is_given_by_prompt_length_with_the_first_token_and_decoding_apart():
    def timed(evidence, wait, long_rate):
        def one(number):
            length, first, rate = (9000, wait, long_rate) if number % 2 else (100, 0.1, 100)
            clocks = {"first_token": first, "last_token": first + 64 / rate, "seconds": first + 64 / rate, "chunks": 9}
            return reply(f"p{number}", prompt_tokens=length, count=65, **clocks)

        (sample,) = evidence.samples
        rounds = (sample.rounds[0].model_copy(update={"replies": tuple(map(one, range(8)))}),)
        return evidence.model_copy(update={"samples": (sample.model_copy(update={"rounds": rounds}),)})

    metrics = speedup(timed(speeds(1), 4, 25), timed(plain(), 2, 100)).metrics
    names = "up_to_256_speedup", "up_to_16384_ttft_speedup", "up_to_16384_decode_speedup"
    assert [metrics[name] for name in names] == [1, 0.5, 0.25]


def client_with(template):
    """Each character is a token."""
    client = Mock()
    client.encode_text = lambda text: [0, *map(ord, text)]
    client.decode = lambda tokens: "".join(map(chr, tokens))
    client.encode_chat_with = lambda messages, tools, kwargs: list(map(ord, template(**kwargs)))
    client.encode_chat = lambda messages, tools: client.encode_chat_with(messages, tools, {})
    return client


@pytest.mark.parametrize(
    ("template", "opens", "off"),
    [
        (lambda **_: "assistant:", False, None),
        (lambda **_: "assistant:<think>\n", True, None),
        (lambda enable_thinking=True, **_: "<think>" + "</think>" * (not enable_thinking), True, "enable_thinking"),
        (lambda enable_thinking=True, **_: "a:" + "<think></think>" * (not enable_thinking), False, "enable_thinking"),
        (lambda thinking=True, **_: "a:" + ("<think>" if thinking else "</think>"), True, "thinking"),
        (lambda clock=iter(range(99)), **_: f"at {next(clock)}:", False, None),  # noqa: B008
    ],
)
def test_a_templates_think_block_and_its_switch_are_found(template, opens, off):
    found = detect(client_with(template))
    assert (found.opens, found.off) == (opens, off and {off: False})
    assert "".join(map(chr, found.skip)) == "\n</think>\n\n" * opens


@pytest.mark.parametrize(
    ("tag_ids", "fields", "opened", "count"),
    [
        ((1, 2), {"tokens": (7, 7, 2, 7)}, True, 3),
        ((1, 2), {"tokens": (1, 2, 7, 7)}, False, 2),
        ((1, 2), {"tokens": (7, 7, 7, 7)}, True, 4),
        ((1, 2), {"tokens": (7, 7, 7, 2)}, False, 0),
        (None, {"tokens": (7,) * 4, "text": "ab</think>0123456789"}, True, 2),
        (None, {"reasoning": "abc", "text": "d"}, True, 3),
        (None, {"text": "{}", "finish": "stop"}, True, 0),
    ],
)
def test_the_tokens_of_thinking_are_counted(tag_ids, fields, opened, count):
    completion = Completion(**{"tokens": (), "count": 4, "finish": "length", "text": "", "arrivals": ()} | fields)
    assert Thinking(tag_ids=tag_ids).tokens_in(completion, opened=opened) == count
