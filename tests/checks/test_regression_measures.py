"""Drops in accept length and speed against an approved run."""

import random

import pytest
from evidence import found, server, warned
from two_runs import (
    TRIALS,
    accepting,
    compare,
    drafts_of,
    lengths,
    machine,
    matrix,
    on_three_loads,
    reds,
    timed,
)

from specconform.checks._shared.measures import Measure
from specconform.checks.regression.judge import BothRuns, to_confirm
from specconform.checks.regression.notes import over_all_loads
from specconform.checks.regression.settings import RegressionSettings


@pytest.mark.parametrize(("scale", "fewest", "most"), [(1, 0, 0), (0.85, 0.99 * TRIALS, TRIALS)])
def test_accept_length_at_the_standard_profiles_smallest_sample(scale, fewest, most):
    assert fewest <= reds(lambda luck: (accepting(lengths(luck, 30)), accepting(lengths(luck, 45, scale)))) <= most


@pytest.mark.parametrize(
    ("slowdown", "noise", "fewest", "most"), [(1, 0.08, 0, 0), (1, 0.5, 0, 2), (1 / 0.8, 0.05, 0.99 * TRIALS, TRIALS)]
)
def test_speedup_at_the_standard_profiles_smallest_sample(slowdown, noise, fewest, most):
    assert fewest <= reds(lambda luck: (timed(luck, 24, 1, noise), timed(luck, 16, slowdown, noise))) <= most


@pytest.mark.parametrize(
    ("slowdowns", "verdict", "said"),
    [
        ((1, 1.14, 1), "pass", "speedup on code: speedup down 12%"),
        ((1, 1.25, 1), "fail", "speedup on code: speedup down 20%, from 2 to 1.6"),
        ((1.14, 1.14, 1.14), "fail", "speedup over all loads down 12%, from 2 to 1.75; the worst is"),
        (
            (1.14, 1.14, 2.5),
            "fail",
            "speedup over all loads down 32%, from 2 to 1.35; the worst is speedup on tools, down 60%",
        ),
    ],
)
def test_one_load_among_several_may_drift_further_than_all_of_them(slowdowns, verdict, said):
    judgement = compare(on_three_loads(1, 1, 1), on_three_loads(*slowdowns))
    assert judgement.verdict == verdict
    assert (judgement.summary if verdict == "fail" else judgement.warnings[0].summary).startswith(said)


def test_a_noisy_load_does_not_hide_a_drop_in_the_others():
    loads = [Measure("speedup", 2, 1.74, gates=True, relative_margin=margin) for margin in (0.02, 0.02, 0.02, 0.3)]
    assert over_all_loads(loads).sure


def test_a_pass_says_what_drop_it_would_have_caught():
    steady, noisy = (compare(*(timed(random.Random(seed), 16, noise=n) for seed in (0, 1))) for n in (0, 0.2))
    assert steady.detection_limit == "any new finding; a drop of 10% in speedup; a drop of 20% in request tokens per s"
    assert 30 < int(noisy.detection_limit.split("%")[0].split()[-1]) < 60


def test_only_shared_prompts_count():
    easy, hard = [drafts_of(4)] * 5, [drafts_of(1.2)] * 20
    judgement = compare(accepting(easy), accepting(easy + hard))
    assert (judgement.verdict, judgement.compared[0].now, judgement.compared[0].ratio_interval) == ("pass", 4, [1, 1])


def test_requests_pair_with_an_engine_that_counts_only_waves():
    old, new = accepting([drafts_of(4)] * 12, 4), accepting([drafts_of(3)] * 16, 4, own_counts=False)
    assert compare(old, new).summary == "acceptance on code: accept length down 25%, from 4 to 3"
    assert compare(old, new, max_drop=0.3).verdict == "pass"


def test_on_a_few_requests_a_large_drop_fails_if_the_text_is_the_same_and_is_otherwise_no_pass():
    def against(scales, text):
        return compare(
            accepting([drafts_of(4)] * 4, text=(1,)), accepting([drafts_of(4 * s) for s in scales], text=text)
        )

    assert against([1, 0.5, 1, 0.5], (1,)).verdict == "fail"
    assert against([1, 0.5, 1, 0.5], (2,)).verdict == "inconclusive"
    slight = against([1, 0.6, 1, 1], (2,))
    assert (slight.verdict, warned(slight)) == ("pass", ["drop.acceptance"])


@pytest.mark.parametrize(("scale", "verdict"), [(1, "pass"), (0.85, "fail")])
def test_two_rewritten_replies_do_not_hide_a_drop_in_the_others(scale, verdict):
    now = [drafts_of(length * scale) for length in (*[3] * 8, 1.8, 5)]
    judgement = compare(accepting([drafts_of(3)] * 10, text=(1,)), accepting(now, text=[(1,)] * 8 + [(2,)] * 2))
    assert (judgement.verdict, "of unchanged replies down" in judgement.summary) == (verdict, verdict == "fail")


def test_shorter_drafts_that_come_more_often_only_warn():
    assert compare(accepting([drafts_of(4, 0.2)] * 9), accepting([drafts_of(3)] * 9)).verdict == "pass"


def test_other_prompts_are_no_evidence():
    judgement = compare(accepting([drafts_of(3)] * 9), accepting([drafts_of(3)] * 9, prefix="q"))
    assert (judgement.verdict, "share too few prompts" in judgement.summary) == ("inconclusive", True)


def test_a_workload_of_another_shape_is_not_the_same_prompts():
    longer = matrix(workloads="workloads.code.input_tokens = 8000")
    assert (
        compare(accepting([drafts_of(3)] * 9), accepting([drafts_of(2)] * 9, matrix=longer)).verdict == "inconclusive"
    )


@pytest.mark.parametrize("share_of_steps", [0.5, 0])
def test_drafting_less_often_fails_though_there_is_no_floor_and_the_length_holds(share_of_steps):
    old, new = (accepting([drafts_of(4, share)] * 9, verdict="skipped") for share in (1, share_of_steps))
    judgement = compare(old, new)
    assert (judgement.verdict, judgement.metrics["drops"], judgement.warnings) == ("fail", 1, ())
    assert "tokens per step down" in judgement.summary


@pytest.mark.parametrize(
    ("pace", "failed", "warnings"),
    [(1.05, {}, []), (1.18, {}, ["drop.throughput"]), (4 / 3, {"drop.throughput": 1}, [])],
)
def test_an_engine_that_is_slower_in_both_arms_fails_from_a_third_and_is_timed_again(pace, failed, warnings):
    old, new = timed(random.Random(0), 16), timed(random.Random(0), 16, machine_pace=pace)
    assert (found(compare(old, new)), warned(compare(old, new))) == (failed, warnings)
    assert len(to_confirm(BothRuns(old, new, RegressionSettings()))) == len(failed)


def test_a_speedup_that_falls_because_the_baseline_got_faster_only_warns():
    judgement = compare(timed(random.Random(0), 16), timed(random.Random(0), 16, 2, machine_pace=0.5))
    assert (judgement.verdict, warned(judgement)) == ("pass", ["drop.speedup"])


@pytest.mark.parametrize(("slowdown", "verdict"), [(1.35, "pass"), (2, "fail")])
def test_a_quick_sample_on_a_cpu_allows_for_a_burst_of_other_work(slowdown, verdict):
    old, new = (timed(random.Random(0), 4, each, matrix=matrix("cpu")) for each in (1, slowdown))
    assert compare(old, new).verdict == verdict


def test_clocks_are_compared_on_the_same_kind_of_card_only():
    old = timed(random.Random(0), 16)
    twin = compare(old, timed(random.Random(0), 16, 2, hardware=machine(uuid="b", driver="590")))
    assert (twin.verdict, twin.changes) == ("fail", ("driver: 580 -> 590",))
    other = compare(old, timed(random.Random(0), 16, 2, hardware=machine("A10")))
    assert (other.verdict, other.compared, other.changes) == ("pass", (), ("hardware: H100, Xeon -> A10, Xeon",))
    assert warned(other) == ["not_compared.clocks"]


def test_timings_through_a_port_forward_are_no_standard_for_direct_ones():
    old = timed(random.Random(0), 16, 2, record=server().model_copy(update={"forwarded": True}))
    judgement = compare(old, timed(random.Random(0), 16, 2))
    assert (judgement.compared, warned(judgement)) == ((), ["not_compared.clocks"])
