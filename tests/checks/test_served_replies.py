import math
import random
from types import SimpleNamespace

import pytest

from specconform._evidence.batches import Sampling
from specconform._evidence.scores import Position, Scored
from specconform._evidence.served import ScoredReply, ServedReply
from specconform._matrix.profiles import Sizes
from specconform._probing.reply_sample import ReplySample
from specconform.checks._shared import scoring
from specconform.checks._shared.noise import Noise
from specconform.checks.identity import served_judge, served_probe
from specconform.engines.client import Completion, CompletionRequest

KINDS = {
    "alone": {},
    "batched": {"concurrency": 8},
    "high_concurrency": {"concurrency": 64},
    "long_prompt": {"prompt": (1,) * 4000},
    "long_reply": {"tokens": tuple(range(2000))},
    "preemption": {"concurrency": 16, "preempted": True},
    "sampled": {"sampling": Sampling(temperature=0.7)},
}
TOP = ((0, -0.5), (1, -1.7), (2, -2.5), (3, -3.2))


def served(name, **fields):
    defaults = {"check": "memory", "prompt": (1,) * 50, "tokens": tuple(range(64)), "concurrency": 1}
    return ServedReply(prompt_id=name, **defaults | fields)


def scored(name, regrets=(), **fields):
    logprobs = [*(-0.5 - regret for regret in regrets), *[-0.5] * (64 - len(regrets))]
    views = tuple(Position(top=TOP, logprob=logprob) for logprob in logprobs)
    return ScoredReply(reply=served(name, **fields), scored=Scored(prompt_id=name, tokens=(), positions=views))


def sample(wrong_kind=None, regrets=(12,) * 30):
    return [scored(f"{kind}-{n}", regrets * (kind == wrong_kind), **KINDS[kind]) for kind in KINDS for n in range(3)]


def judge(replies, controls=(), noise=None):
    return served_judge.judge(replies, controls, noise or Noise({}, 0), 16)


def found(part):
    return [(each.code, each.count, each.in_baseline) for each in part.violations]


def test_right_replies_pass_and_nothing_is_left_out():
    part = judge(sample())
    assert (found(part), part.left_out, part.metrics["scored_tokens"]) == ([], [], 21 * 64)
    assert len(judge(sample()[:3]).left_out) == 4


@pytest.mark.parametrize("kind", KINDS)
def test_garbage_in_one_kind_of_traffic_has_one_cause(kind):
    assert found(judge(sample(kind))) == [(f"wrong_token.{kind}", 3, False)]


def test_garbage_that_the_baseline_writes_too_is_the_engines_own():
    wrong = sample("long_prompt")
    assert found(judge(wrong, wrong)) == [("wrong_token.long_prompt", 3, True)]
    assert found(judge(wrong, sample("high_concurrency"))) == [("wrong_token.long_prompt", 3, False)]


@pytest.mark.parametrize(
    ("regrets", "chaotic", "red"),
    [
        ([0.9] * 9, False, 0),
        ([2], False, 0),
        ([2, 2], False, 1),
        ([9], False, 1),
        ([9, 9], True, 0),
        ([9] * 3, True, 1),
        ([20], True, 1),
    ],
)
def test_a_rare_jump_is_noise(regrets, chaotic, red):
    noise = SimpleNamespace(measured=True, chaotic=True, wide_tolerance=5, bulk_tolerance=1) if chaotic else None
    assert len(judge([scored("p", regrets)], noise=noise).violations) == red


def test_a_presence_penalty_widens_the_tolerance_by_its_size():
    penalized = {"sampling": Sampling(presence_penalty=1.5)}
    assert [len(judge([scored("p", [regret] * 9, **penalized)]).violations) for regret in (2.4, 2.6)] == [0, 1]


@pytest.mark.parametrize("temperature", [0.3, 0.7, 1])
def test_honest_sampling_is_never_red(temperature):
    luck = random.Random(0)

    def view():
        logits = sorted((luck.gauss(0, 2) for _ in range(30)), reverse=True)
        logprobs = [logit - math.log(sum(map(math.exp, logits))) for logit in logits]
        (drawn,) = luck.choices(logprobs, [math.exp(each / temperature) for each in logprobs])
        return Position(top=tuple(enumerate(logprobs[:4])), logprob=drawn)

    def reply(name):
        views = tuple(view() for _ in range(64))
        asked = served(name, sampling=Sampling(temperature=temperature))
        return ScoredReply(reply=asked, scored=Scored(prompt_id=name, tokens=(), positions=views))

    assert [found(judge([reply(str(n)) for n in range(4)])) for _ in range(10)] == [[]] * 10


def answered(name, stall=0.0, count=3, text="abc", **fields):
    request = CompletionRequest(name, (1, 2), 3, stream=True, **fields)
    return request, Completion((1, 2, 3), count, "length", text, ((0, 1), (stall, 2)))


def test_the_sample_is_seeded_bounded_and_prefers_the_stalled_streams_of_a_preempted_load():
    def kept(seed, *, preempted=False):
        collected = ReplySample("memory", seed)
        collected.offer([answered(str(n), stall=n) for n in range(100)], 8, preempted=preempted)
        return [int(reply.prompt_id) for reply in collected.replies]

    assert (len(kept(0)), kept(0) == kept(0) != kept(1)) == (6, True)
    assert kept(0, preempted=True) == [99, 98, 97, 96, 95, 94]


def test_replies_that_plain_logprobs_cannot_judge_are_not_kept():
    collected = ReplySample("soak", 0)
    settings = Sampling(temperature=2), Sampling(frequency_penalty=1), Sampling(bias=((1, 5),))
    lacks_an_id = answered("p", count=4, text="a🙂")
    collected.offer([lacks_an_id, *(answered("p", sampling=each) for each in settings)], 1, preempted=False)
    assert collected.replies == ()


@pytest.mark.parametrize("count", [2, 4])
def test_a_stream_that_repeats_or_loses_tokens_is_kept(count):
    collected = ReplySample("memory", 0)
    collected.offer([answered("p", count=count)], 8, preempted=True)
    assert len(collected.replies) == 1


def test_every_kind_of_traffic_is_picked_however_rare():
    usual = [served(str(n), concurrency=1 + n % 40) for n in range(400)]
    rare = [served(kind, **KINDS[kind]) for kind in ("high_concurrency", "long_prompt", "long_reply", "preemption")]
    picked = served_probe.pick([*usual, *rare], Sizes("quick", "gpu"))
    assert (len(picked), set(rare) <= set(picked)) == (16, True)


@pytest.mark.parametrize(
    ("fields", "start"),
    [
        ({"tokens": (*range(200), *(7, 8) * 200)}, 196),
        ({"tokens": (7,) * 600}, 0),
        ({"stalled_at": 300}, 296),
        ({"prompt": (1,)}, 536),
        ({"prompt": (2,)}, 0),
    ],
)
def test_the_stretch_that_is_decoded_holds_the_onset_of_a_loop_or_a_stall(fields, start):
    assert served_probe.window_start(served("p", **{"tokens": tuple(range(600))} | fields), 64) == start


@pytest.mark.parametrize(("vocabulary", "longest"), [(49_152, 1536), (151_936, 1177), (248_320, 720)])
def test_scoring_a_prompt_takes_at_most_a_gibibyte_of_logits(vocabulary, longest):
    session = SimpleNamespace(highest_token=vocabulary - 1, client=SimpleNamespace(teacher_forcing=True))
    assert [scoring.reads_off_prompt(session, (1,) * length) for length in (longest, longest + 1)] == [True, False]


def test_what_does_not_fit_that_memory_is_decoded():
    def send(requests, **_):
        (request,) = requests
        first = len(request.prompt) - request.score_last
        tokens = tuple(range(first, first + (request.score_last or request.max_tokens)))
        scored_lengths.append(len(request.prompt) if request.score_last else 0)
        tops = tuple({token: -token / 1000} for token in tokens)
        return SimpleNamespace(completions=[SimpleNamespace(tokens=tokens, tops=tops)])

    scored_lengths = []
    session = SimpleNamespace(highest_token=248_319, client=SimpleNamespace(teacher_forcing=True), send=send)
    views = scoring.score(session, CompletionRequest("p", tuple(range(20)), 980), (), tuple(range(20, 1000)))
    assert ([view.top[0][0] for view in views], max(scored_lengths)) == (list(range(20, 1000)), 720)


@pytest.mark.parametrize(("regrets", "excused"), [([2], False), ([12] * 9, True)])
def test_one_jump_in_the_baselines_own_replies_excuses_no_garbage(regrets, excused):
    controls = [scored("c0", regrets, **KINDS["long_prompt"]), scored("c1", **KINDS["long_prompt"])]
    assert found(judge(sample("long_prompt"), controls)) == [("wrong_token.long_prompt", 3, excused)]


def test_a_baseline_without_finite_logprobs_shows_nothing_right():
    assert (bool(judge([*sample(), scored("p", [math.nan] * 64)]).unclear), judge(sample()).unclear) == (True, None)
