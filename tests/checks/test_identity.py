import math
import random

import pytest
from evidence import DRAFTED, arms, found, reply, traffic

from specconform._evidence.scores import Position, RenderedPrompt, Scored, Scores
from specconform._evidence.traffic import SpecDecodeCounts
from specconform.checks.identity.evidence import Outputs
from specconform.checks.identity.judge import matches_baseline
from specconform.checks.identity.settings import IdentitySettings

LENGTH = 400
OTHER = 10_000  # added to a token, it gives the baseline's second choice there


def position(index, gap, *, chosen_first=True, listed=True):
    return Position(
        top=((index, -0.1), (index + OTHER, -0.1 - gap)), logprob=-0.1 - (0 if chosen_first else gap), listed=listed
    )


def judge(
    flips=(),
    *,
    noise=0.05,
    step=None,
    cut=0,
    finish="length",
    drafts=DRAFTED,
    repeated=LENGTH,
    listed=True,
    edit=dict,
    **limits,
):
    """One long output. `flips` maps an index to the regret of the token there."""
    flips, luck = dict(flips), random.Random(0)
    gaps = [flips.get(index, luck.uniform(1, 6)) for index in range(LENGTH)]
    gaps = [round(gap / step) * step for gap in gaps] if step else gaps
    own = tuple(range(LENGTH))
    tokens = tuple(index + OTHER * (index in flips) for index in own)[: LENGTH - cut]
    views = tuple(
        position(i, gaps[i], chosen_first=i not in flips, listed=listed or i not in flips) for i in range(len(tokens))
    )
    moved = tuple(position(i, gaps[i] + luck.uniform(-noise, noise)) for i in range(repeated))
    scores = {
        "reference": {"p": Scored(prompt_id="p", tokens=own, positions=tuple(map(position, own, gaps)))},
        "repeats": (Scored(prompt_id="p", tokens=own, positions=moved),),
        "outputs": () if tokens == own else (Scored(prompt_id="p", tokens=tokens, positions=views),),
    }
    sent = traffic([reply(tokens=tokens, max_tokens=LENGTH, finish=finish)], drafts=drafts)
    written = Outputs(prompts={"p": RenderedPrompt(text="the prompt", tokens=(1,))}, phases=(sent,))
    return matches_baseline(arms(written, Scores(**edit(scores))), IdentitySettings(**limits))


def test_equal_outputs_pass_as_exact_in_either_mode():
    assert [judge(mode=mode).metrics["match"] for mode in ("noise", "exact")] == ["exact", "exact"]


def test_the_same_regret_is_a_tie_on_a_noisy_engine_and_a_fault_on_a_quiet_one():
    assert judge({7: 0.19}, noise=0.24).verdict == "pass"
    assert judge({7: 0.19}, noise=0.01).verdict == "fail"


def test_a_harmless_flip_hides_nothing_that_follows_it():
    judgement = judge({7: 0.01, 300: 2.5})
    assert (judgement.verdict, judgement.metrics["wrong_tokens"]) == ("fail", 1)
    assert "token 301 of 400" in judgement.details


def test_too_many_small_regrets_fail():
    small = dict.fromkeys(range(0, LENGTH, 5), 0.085)
    judgement = judge(small)
    assert judgement.metrics["max_regret"] < judgement.metrics["tolerance"]
    assert (judgement.verdict, judgement.metrics["flips"]) == ("fail", 80)


def test_the_tolerance_is_never_below_the_resolution_of_the_logits():
    judgement = judge({7: 0.125}, noise=0, step=0.125)
    assert (judgement.verdict, judgement.metrics["resolution"]) == ("pass", 0.125)
    assert judge({7: 0.125}, noise=0).verdict == "fail"


def test_a_baseline_too_narrow_to_show_the_verify_kernel_allows_for_it():
    def narrow(scores):
        return scores | {"narrow": True}

    assert judge({7: 0.04}, noise=0.002).verdict == "fail"
    assert [judge({7: regret}, noise=0.002, edit=narrow).verdict for regret in (0.04, 0.14)] == ["pass", "fail"]


@pytest.mark.parametrize("regret", [0, 0.001])
def test_exact_mode_allows_no_tie(regret):
    assert (judge({7: regret}).verdict, judge({7: regret}, mode="exact").verdict) == ("pass", "fail")


def test_a_token_that_the_baseline_does_not_list_is_wrong_however_flat_the_list():
    assert judge({7: 0.01}, listed=False).verdict == "fail"


@pytest.mark.parametrize(("flips", "finish"), [({}, "length"), ({}, "stop"), ({7: 0.01}, "length")])
def test_a_lost_tail_fails_although_what_came_is_right(flips, finish):
    judgement = judge(flips, cut=2, finish=finish)
    assert found(judgement) == {"lost_text.token_limit" if finish == "length" else "lost_text.early_stop": 1}


def test_wide_noise_still_decides_unless_it_is_over_the_matrixs_cap_or_unmeasured():
    wide = judge({7: 0.3}, noise=0.9)
    assert (wide.verdict, 1.7 < wide.metrics["tolerance"] < 1.9) == ("pass", True)
    assert judge({7: 0.3}, noise=0.9, max_tolerance=1).verdict == "inconclusive"
    assert judge({7: 0.3}, noise=0.9, max_tolerance=3).verdict == "pass"
    assert judge({7: 0.01}, repeated=5).verdict == "inconclusive"
    assert judge({7: 4.0}, noise=0.9).verdict == "fail"


@pytest.mark.parametrize("drafts", [None, SpecDecodeCounts(), SpecDecodeCounts(steps=40)])
def test_equal_outputs_without_drafts_prove_nothing(drafts):
    assert judge(drafts=drafts).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"positions": (position(0, 1).model_copy(update={"logprob": math.nan}),)}, "not finite"),
        ({"tokens": (0,) * LENGTH}, "single token"),
        ({"positions": (Position(top=(), logprob=0),)}, "no logprobs"),
    ],
)
def test_two_arms_that_agree_on_garbage_do_not_pass(change, cause):
    judgement = judge(
        edit=lambda scores: scores | {"reference": {"p": scores["reference"]["p"].model_copy(update=change)}}
    )
    assert (judgement.verdict, cause in judgement.summary) == ("inconclusive", True)
