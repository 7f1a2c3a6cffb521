import pytest
from evidence import arms, found, recorded, reply, traffic, warned

from specconform._evidence.run import Fault
from specconform.checks.cold_start.evidence import ColdStart
from specconform.checks.cold_start.judge import needs_second_boot, warms_up_quickly
from specconform.checks.cold_start.settings import ColdStartSettings

LIMITS = ColdStartSettings()


def boot(cold, warm=(84,) * 10, first_token=0.3):
    """Each request's tokens a second."""
    cold_replies = [reply(seconds=64 / rate, first_token=first_token) for rate in cold]
    warm_replies = [reply(seconds=64 / rate, first_token=0.3) for rate in warm]
    return ColdStart(workload="w", cold=traffic(cold_replies), warm=(traffic(warm_replies),))


STEADY = boot([80] * 5)
COLLAPSED = boot([7, 16, 9, 12, 8], first_token=0.95)


def test_a_steady_start_passes_and_costs_no_second_boot():
    judgement = warms_up_quickly(arms(STEADY, STEADY), LIMITS)
    assert (judgement.verdict, judgement.warnings, judgement.metrics["ratio"]) == ("pass", (), 0.952)
    assert not needs_second_boot(arms(STEADY, STEADY), LIMITS)


def test_a_cold_collapse_fails_and_its_late_first_token_is_a_warning():
    assert needs_second_boot(arms(COLLAPSED, STEADY), LIMITS)
    judgement = warms_up_quickly(arms(COLLAPSED, STEADY, second_boot=recorded(COLLAPSED)), LIMITS)
    assert (judgement.verdict, judgement.metrics["baseline_ratio"]) == ("fail", 0.952)
    assert (found(judgement), warned(judgement)) == ({"slow_start": 1}, ["slow_first_token"])


def test_a_slow_boot_that_does_not_repeat_is_a_warning():
    judgement = warms_up_quickly(arms(COLLAPSED, STEADY, second_boot=recorded(STEADY)), LIMITS)
    assert (judgement.verdict, warned(judgement)) == ("pass", ["slow_first_boot"])


def test_a_baseline_that_is_as_bad_excuses_the_draft_and_a_better_one_does_not():
    judgement = warms_up_quickly(arms(COLLAPSED, COLLAPSED), LIMITS)
    assert (judgement.verdict, found(judgement, "both")) == ("pass", {"slow_start": 1})
    assert warms_up_quickly(arms(COLLAPSED, boot([35] * 5)), LIMITS).verdict == "fail"


def test_without_a_baseline_a_slow_start_cannot_be_blamed_on_the_draft():
    crashed = recorded(None, fault=Fault(kind="boot", message="exited"))
    assert warms_up_quickly(arms(COLLAPSED, crashed), LIMITS).verdict == "inconclusive"
    assert warms_up_quickly(arms(STEADY, crashed), LIMITS).verdict == "pass"


def test_an_interval_across_the_floor_is_inconclusive():
    unclear = boot([30] * 5, warm=[30, 200] * 5)
    assert warms_up_quickly(arms(unclear, STEADY), LIMITS).verdict == "inconclusive"


def by_steps(cold, warm=(55, 60, 75, 90, 130, 200) * 2, slowdown=1):
    """Each request's verify steps for 256 tokens, at 10 ms a step."""
    cold = [reply(count=256, chunks=steps, seconds=steps / 100 * slowdown) for steps in cold]
    warm = [reply(count=256, chunks=steps, seconds=steps / 100) for steps in warm]
    return ColdStart(workload="w", cold=traffic(cold), warm=(traffic(warm),))


@pytest.mark.parametrize("steps", [(55, 55, 60, 60, 75), (130, 200, 130, 200, 90)], ids=["easy", "hard"])
def test_the_luck_of_the_cold_prompts_neither_hides_a_slow_start_nor_makes_one(steps):
    healthy, slow = (warms_up_quickly(arms(by_steps(steps, slowdown=times), STEADY), LIMITS) for times in (1.6, 2.2))
    assert (healthy.verdict, healthy.metrics["ratio"]) == ("pass", 0.625)
    assert (slow.verdict, slow.metrics["ratio"]) == ("fail", 0.455)


def test_a_drafter_that_is_useless_while_cold_is_not_taken_for_bad_luck():
    useless = by_steps([256] * 5, warm=(55, 60, 75) * 4)
    assert warms_up_quickly(arms(useless, STEADY), LIMITS).verdict == "fail"
    among_uneven_prompts = warms_up_quickly(arms(by_steps([256] * 5), STEADY), LIMITS)
    assert (among_uneven_prompts.verdict, among_uneven_prompts.metrics["ratio"]) == ("inconclusive", 0.397)


def test_unsteady_cold_timings_warn():
    judgement = warms_up_quickly(arms(boot([25, 84, 84, 84, 84]), STEADY), LIMITS)
    assert (judgement.verdict, warned(judgement)) == ("pass", ["unsteady_start"])


def test_unsteady_requests_or_a_slow_baseline_hide_a_larger_fault():
    pairs = (STEADY, STEADY), (boot([80] * 5, warm=[60, 120] * 5), STEADY), (STEADY, boot([21] * 5))
    assert [warms_up_quickly(arms(*pair), LIMITS).detection_limit for pair in pairs] == [
        f"a cold phase at {ratio} of the warm speed" for ratio in ("0.45", "0.30", "0.18")
    ]
