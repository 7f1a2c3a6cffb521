"""The rules for settings and ordinary temperatures, on made-up replies: how often they err, and what they see."""

import itertools
import math

import numpy as np
import pytest
from evidence import reply, traffic

from specconform._evidence.batches import BatchReply, RequestBatch, Sampling, StoredRequest
from specconform._evidence.scores import Position
from specconform._evidence.traffic import SpecDecodeCounts
from specconform.checks._shared.noise import Noise, _Comparison
from specconform.checks.sampling import alike, randomness, sampled_drafts, table_rules, temperature
from specconform.checks.sampling.evidence import COPY_GREEDY, COPY_SAMPLED, NUDGED, ORDINARY, Rescored, Sampled
from specconform.checks.sampling.tokens import Token

VOCABULARY = 200


def answer(tokens, finish="length", **settings):
    asked = StoredRequest(prompt_id="p", prompt=(1, 2), max_tokens=9, sampling=Sampling(**settings))
    return BatchReply(asked=asked, command="", tokens=tuple(tokens), count=len(tokens), finish=finish)


def jitter(luck, size, scale):
    """With the heavy tail of an expert that flips."""
    return scale * luck.standard_t(3, size)


def noise_of(luck, scale):
    moves = np.abs(jitter(luck, (40, 50), scale) - jitter(luck, (40, 50), scale))
    return Noise({str(n): [_Comparison(m, 0, True, True, False) for m in own] for n, own in enumerate(moves)}, 1 / 128)


def sampled(luck, count, asked, used, scale=0.0, garbage=0.0):
    """Tokens that were asked for at one temperature and drawn at another, by a model that is sure of some."""
    logits = -np.log(np.arange(1, VOCABULARY + 1)) * luck.uniform(1.5, 8, (count, 1))
    logprobs = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    drawn = ((logits + jitter(luck, logits.shape, scale)) / used + luck.gumbel(size=logits.shape)).argmax(axis=1)
    drawn = np.where(luck.random(count) < garbage, luck.integers(VOCABULARY, size=count), drawn).tolist()
    whole = answer(drawn, temperature=asked)
    views = (Position(top=tuple(enumerate(row[:4].tolist())), logprob=row[id_]) for row, id_ in zip(logprobs, drawn))  # noqa: B905
    return [Token(ORDINARY, whole, whole.asked.sampling, index, view) for index, view in enumerate(views)]


def codes(tokens, noise):
    return [each.code for each in temperature.violations(tokens, noise)]


@pytest.mark.parametrize("scale", [0, 0.05, 0.3])
def test_right_samples_pass_at_any_temperature_however_noisy(scale):
    luck = np.random.default_rng(0)
    noise = noise_of(luck, scale)
    for _ in range(6):
        assert codes([t for heat in (0.1, 0.3, 0.7, 0.9) for t in sampled(luck, 250, heat, heat, scale)], noise) == []


@pytest.mark.parametrize(
    ("asked", "used", "garbage", "code"),
    [
        (0.7, 0.7, 0.05, "wrong_token.sampled"),
        (0.3, 1, 0, "wrong_token.sampled"),
        (0.7, 0.01, 0, "wrong_distribution.too_greedy"),
    ],
)
def test_garbage_and_a_wrong_temperature_are_seen(asked, used, garbage, code):
    luck = np.random.default_rng(0)
    tokens = sampled(luck, 400, asked, used, garbage=garbage)
    assert codes(tokens, noise_of(luck, 0.01)) == [code]


def test_likely_tokens_in_the_wrong_shares_are_no_garbage():
    top, whole = tuple(enumerate(np.log([0.5, 0.25, 0.2, 0.04]).tolist())), answer([1] * 60, temperature=0.7)
    view = Position(top=top, logprob=top[1][1])
    tokens = [Token(ORDINARY, whole, whole.asked.sampling, index, view) for index in range(60)]
    assert codes(tokens, None) == ["wrong_distribution.too_flat"]


def test_the_chance_of_a_tail_is_never_understated():
    logprobs = np.log([0.5, 0.2, 0.1, 0.05, 0.05, 0.05, 0.03, 0.02])
    top = tuple(enumerate(logprobs[:4].tolist()))
    for heat, own in itertools.product((0.1, 0.7, 1), logprobs):
        weights = np.exp(logprobs / heat)
        exact = weights[logprobs <= own].sum() / weights.sum()
        assert temperature.tail_chance(Position(top=top, logprob=own), heat) >= exact


@pytest.mark.parametrize(("lead", "nats"), [(0.2, None), (2, 1.5), (7, 6), (math.inf, 12)])
def test_a_parting_counts_by_the_bias_that_the_baseline_withstands(lead, nats):
    ours, theirs = (answer(tokens, repetition_penalty=2) for tokens in ((5, 6, 7), (5, 8, 9)))
    (parting,) = alike.partings(ours, theirs)
    baseline = {asked: answer((5, 8) if size < lead else (5, 6)) for size, asked in parting.nudges()}
    assert [each.nats for _, each in alike.escapes(ours, baseline | {ours.asked: theirs})] == [nats] * bool(nats)


@pytest.mark.parametrize(("finish", "escapes"), [("stop", 1), ("length", 0)])
def test_a_stop_before_the_minimum_length_counts_and_a_lost_tail_does_not(finish, escapes):
    ours, theirs = answer((5, 6), finish, min_tokens=4), answer((5, 6, 7, 8), min_tokens=4)
    assert len(list(alike.escapes(ours, {ours.asked: theirs}))) == escapes


@pytest.mark.parametrize(
    ("ours", "theirs", "escapes"), [((6, 2), (6, 6), 1), ((2, 2), (6, 6), 1), ((6, 3), (6, 6), 0), ((6, 2), (6, 2), 0)]
)
def test_a_short_choice_counts_if_it_lacks_more_than_one_draft(ours, theirs, escapes):
    ours, theirs = (
        answer(range(first), choices=2).model_copy(update={"other_choices": (tuple(range(second)),)})
        for first, second in (ours, theirs)
    )
    assert len(list(alike.escapes(ours, {ours.asked: theirs}))) == escapes


@pytest.mark.parametrize(
    ("ours", "theirs", "scale", "wrong"),
    [(16, 0, 0.3, True), (10, 0, 0.3, False), (10, 0, 0.001, True), (16, 12, 0.001, False), (7, 0, 0.001, False)],
)
def test_seeds_are_held_to_the_baseline_and_its_noise(ours, theirs, scale, wrong):
    tallies = (randomness.Tally((answer(()),) * count, pairs) for count, pairs in ((ours, 16), (theirs, 24)))
    assert randomness.is_wrong(*tallies, noise_of(np.random.default_rng(0), scale)) == wrong


@pytest.mark.parametrize(("one_text", "code"), [(True, "repeated_sample.other_seed"), (False, "ignored_setting.seed")])
def test_a_fixed_seed_is_one_finding_even_if_noise_parts_its_replies(one_text, code):
    def table(same_seed, other_seed):
        rows = ("seed", same_seed), ("sampled_other_seed", other_seed)
        pairs = ((kind, [answer((5, 6)), answer((5, 6 if same else 7))] * 16) for kind, same in rows)
        return [RequestBatch(kind=kind, traffic=traffic([reply()]), answers=answers) for kind, answers in pairs]

    sent = Sampled(batches=(), penalizes_prompt=False, table=table(False, one_text))
    judged = table_rules.judge(sent, Rescored(scored=(), table=table(True, False)), None)
    assert [each.code for each in judged.violations] == [code]


def test_defaults_differ_only_if_chance_and_rounding_do_not_explain_it():
    low, high = np.linspace(0.1, 0.5, 16).tolist(), np.linspace(1, 2, 8).tolist()
    assert (randomness.is_shifted(high, low, None), randomness.is_shifted(low, high, None)) == (True, True)
    assert not randomness.is_shifted(high[:3], low, None)
    assert not randomness.is_shifted([0.01] * 16, [0.0] * 16, None)
    orders = [sum(place - rank for rank, place in enumerate(each)) for each in itertools.combinations(range(9), 4)]
    assert [randomness._rank_sum_tail(n, 4, 5) for n in range(21)] == [
        sum(each <= n for each in orders) / len(orders) for n in range(21)
    ]


@pytest.mark.parametrize(
    ("tokens", "accepted", "dead", "left_out"),
    [(range(11), 8, 0, 0), (range(11), 3, 0, 0), (range(11), 0, 1, 0), (range(1, 12), 0, 0, 1)],
)
def test_drafts_die_only_where_the_sample_keeps_to_the_greedy_text(tokens, accepted, dead, left_out):
    def batch(kind, own, count):
        counts = SpecDecodeCounts(steps=2, proposed=8, accepted=count)
        return RequestBatch(kind=kind, traffic=traffic([reply()], drafts=counts), answers=(own,))

    rounds = [batch(COPY_SAMPLED, answer(tokens, temperature=0.3), accepted), batch(COPY_GREEDY, answer(range(11)), 8)]
    found = list(sampled_drafts.violations(rounds * 3)), sampled_drafts.left_out(rounds * 3)
    assert tuple(map(len, found)) == (dead, left_out)


@pytest.mark.parametrize(("nudged", "held"), [(True, 1), (False, 0)])
def test_a_parting_is_no_near_tie_unless_the_baseline_answered_with_a_bias(nudged, held):
    def batch(kind, *answers):
        return RequestBatch(kind=kind, traffic=traffic([reply()]), answers=answers)

    ours, theirs = (answer(tokens, unset=("top_k",)) for tokens in ((5, 6, 7), (5, 8, 9)))
    (parting,) = alike.partings(ours, theirs)
    swayed = [answer((5, 6)).model_copy(update={"asked": asked}) for _, asked in parting.nudges() if nudged]
    sent = Sampled(batches=(), penalizes_prompt=False, table=(batch("defaults", ours),))
    repeated = Rescored(scored=(), table=(batch("defaults", theirs), batch(NUDGED, *swayed)))
    judged = table_rules.judge(sent, repeated, None)
    assert (judged.violations, len(judged.held)) == ([], held)
