"""The noise rule on made-up runs of the standard profile's size, whose noise has a heavy tail."""

import random

import pytest
from evidence import arms, found, reply, traffic, warned

from specconform._evidence.scores import Position, RenderedPrompt, Scored, Scores
from specconform.checks._shared.noise import measure
from specconform.checks._shared.regrets import Output, level_of_excess
from specconform.checks._shared.violations import Violation, attribute
from specconform.checks.identity.evidence import Outputs
from specconform.checks.identity.judge import matches_baseline
from specconform.checks.identity.settings import IdentitySettings

PROMPTS, LENGTH, OTHER = 60, 100, 10_000


def position(index, gap, flipped=False, best=-0.1):
    return Position(top=((index, best), (index + OTHER, best - gap)), logprob=best - gap * flipped)


def jumpy(luck):
    """Mostly 0.02 nats, and over 0.5 about once in 1,500 tokens."""
    return luck.choice((-1, 1)) * 0.15 * (luck.paretovariate(5) - 1)


def judge(seed=0, wrong=(), own_wrong=(), same_kernels=0, scale=1, unsure=False, parts=False, noise=jumpy, **limits):
    """`wrong` maps a prompt and an index to a regret in the speculative output, and `own_wrong` in the baseline's."""
    luck, wrong, own_wrong = random.Random(seed), dict(wrong), dict(own_wrong)
    own, reference, repeats, outputs = tuple(range(LENGTH)), {}, [], []

    def scored(name, gaps, flips):
        tokens = tuple(index + OTHER * (index in flips) for index in own)
        views = (position(index, flips.get(index, gaps[index]), index in flips) for index in own)
        rechecks = {index: (position(index, 1, best=-0.7),) for index in flips if unsure}
        return Scored(prompt_id=name, tokens=tokens, positions=tuple(views), rechecks=rechecks)

    for number in range(PROMPTS):
        name, gaps = f"p{number}", [luck.uniform(0, 8) for _ in own]
        reference[name] = scored(name, gaps, {})
        for _ in range(2):
            moved = gaps if luck.random() < same_kernels else [abs(gap + scale * noise(luck)) for gap in gaps]
            again = scored(name, moved, {index: size for (at, index), size in own_wrong.items() if at == number})
            repeats.append(again if parts else again.model_copy(update={"tokens": own}))
        flips = {index: gap for index, gap in enumerate(gaps) if noise(luck) > gap}
        outputs.append(scored(name, gaps, flips | {index: size for (at, index), size in wrong.items() if at == number}))
    sent = traffic([reply(each.prompt_id, tokens=each.tokens, max_tokens=LENGTH) for each in outputs])
    written = Outputs(prompts={name: RenderedPrompt(text="", tokens=(1,)) for name in reference}, phases=(sent,))
    differing = tuple(each for each in outputs if each.tokens != own)
    scores = Scores(reference=reference, repeats=tuple(repeats), outputs=differing)
    return matches_baseline(arms(written, scores), IdentitySettings(**limits))


@pytest.mark.parametrize("same_kernels", [0, 0.7])
def test_a_healthy_server_passes_also_where_most_of_the_baselines_repeats_show_no_noise(same_kernels):
    judgements = [judge(seed, same_kernels=same_kernels) for seed in range(8)]
    assert {judgement.verdict for judgement in judgements} == {"pass"}


def test_one_token_beyond_the_tail_fails():
    assert found(judge(wrong={(3, 50): 4.0})) == {"wrong_token.alone": 1}


@pytest.mark.parametrize(
    ("places", "outputs"), [([(n, 50) for n in range(8)], 8), ([(3, index) for index in range(0, 12, 2)], 1)]
)
def test_regrets_that_would_each_pass_fail_when_they_are_many_or_crowd_in_one_output(places, outputs):
    one = judge(wrong={places[0]: 0.9})
    assert (one.verdict, one.metrics["max_regret"] > 2 * one.metrics["noise_p99"]) == ("pass", True)
    assert found(judge(wrong=dict.fromkeys(places, 0.9))) == {"wrong_token.alone": outputs}


def test_two_regrets_just_over_the_bulk_tolerance_fail_where_the_noise_has_no_long_tail():
    def short_tailed(luck):
        return luck.uniform(-0.1, 0.1) * (2.5 if luck.random() < 0.01 else 1)

    one, two = (judge(wrong={(number, 50): 0.24 for number in range(count)}, noise=short_tailed) for count in (1, 2))
    assert (one.verdict, one.metrics["tolerance"] > 0.24, found(two)) == ("pass", True, {"wrong_token.alone": 2})


def test_small_regrets_in_every_output_are_an_excess():
    places = [(number, index) for number in range(PROMPTS) for index in (20, 70)]
    assert list(found(judge(wrong=dict.fromkeys(places, 0.1)))) == ["excess_flips"]


def test_a_lone_token_warns_only_where_a_chaotic_baseline_is_unsure_too():
    one, two = {(3, 50): 7.0}, {(3, 50): 7.0, (9, 20): 7.0}
    jump = judge(wrong=one, scale=3, unsure=True)
    assert (jump.verdict, warned(jump)) == ("pass", ["lone_wrong_token"])
    assert judge(wrong=one, scale=3, unsure=True, max_tolerance=5).verdict == "inconclusive"
    failing = judge(wrong=two, scale=3, unsure=True), judge(wrong=one, scale=3), judge(wrong=one, unsure=True)
    assert [found(each) for each in failing] == [{"wrong_token.alone": count} for count in (2, 1, 1)]
    assert judge(wrong={(3, 50): 25.0}, scale=3, unsure=True).verdict == "fail"


def test_no_pass_rests_on_a_regret_over_the_matrixs_cap():
    verdicts = [judge(wrong={(3, 50): 0.9}, max_tolerance=cap).verdict for cap in (0.2, 0.8, 1)]
    assert verdicts == ["inconclusive", "inconclusive", "pass"]


def test_the_baselines_own_bug_is_a_finding_that_excuses_its_prompt_and_widens_nothing():
    bug, healthy = {(3, 50): 6.0}, judge()
    shared = judge(wrong=bug, own_wrong=bug)
    assert (shared.verdict, found(shared, "both")) == ("pass", {"wrong_token.alone": 1})
    assert shared.metrics["tolerance"] == pytest.approx(healthy.metrics["tolerance"], rel=0.1)
    assert found(judge(wrong={(4, 50): 4.0}, own_wrong=bug)) == {"wrong_token.alone": 1}
    assert found(judge(wrong={(3, index): 6.0 for index in range(40)}, own_wrong=bug)) == {"wrong_token.alone": 1}


def test_a_baseline_that_parts_from_itself_at_once_does_not_excuse_a_reply_of_garbage():
    garbage = {(3, index): 6.0 for index in range(LENGTH)}
    assert found(judge(wrong=garbage, own_wrong={(3, 1): 6.0}, parts=True)) == {"wrong_token.alone": 1}


def test_flips_to_a_third_choice_are_foreseen_by_its_gap():
    def scored(shift, third=False):
        views = [
            Position(top=((n, -1.0), (n + OTHER, -1.01 - shift), (n + 2 * OTHER, -1.4)), logprob=-1.0)
            for n in range(LENGTH)
        ]
        flipped = range(0, LENGTH, 5) if third else ()
        positions = [
            view.model_copy(update={"logprob": -1.4}) if n in flipped else view for n, view in enumerate(views)
        ]
        tokens = tuple(n + 2 * OTHER * (n in flipped) for n in range(LENGTH))
        return Scored(prompt_id="p", tokens=tokens, positions=tuple(positions))

    outputs = [Output(scored(0), scored(0, third=True))]
    levels = [
        level_of_excess(outputs, measure(Scores(reference={"p": scored(0)}, repeats=(scored(move),), outputs=())))
        for move in (0.35, 0.05)
    ]
    assert levels == [None, pytest.approx(0.4)]


def test_a_baseline_that_is_wrong_on_most_prompts_passes_nothing():
    bugs = {(number, 50): 6.0 for number in range(40)}
    assert judge(wrong=bugs, own_wrong=bugs).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("ours", "theirs", "excused"), [(500, 1, False), (12, 1, False), (3, 1, True), (500, 420, True), (1, 0, False)]
)
def test_the_baselines_flaws_excuse_about_as_many(ours, theirs, excused):
    violations = attribute(*([Violation("code", "", of=2000)] * count for count in (ours, theirs)))
    assert {violation.in_baseline for violation in violations} == {excused}
