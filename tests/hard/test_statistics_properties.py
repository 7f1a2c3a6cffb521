"""What must hold for the statistics on any sample, not only on likely ones."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from specconform.checks._shared.statistics import Estimate, bootstrap_throughput, loops, ratio_of_rates, ratio_of_sums

quick = settings(max_examples=30)
unit = st.tuples(st.integers(1, 999), st.floats(0.01, 99))  # tokens and seconds
samples = st.lists(unit, min_size=2, max_size=12)
factors = st.floats(0.1, 10)


def ends(estimate, factor=1):
    return [factor * estimate.low, factor * estimate.value, factor * estimate.high]


def near(values):
    return pytest.approx(values, rel=1e-6, abs=1e-6)


@quick
@given(samples, factors)
def test_a_ratio_follows_its_unit_and_not_the_order_of_requests(sample, factor):
    changed = [(factor * top, bottom) for top, bottom in reversed(sample)]
    before, after = (ratio_of_sums(*zip(*each, strict=True)) for each in (sample, changed))
    assert ends(after) == near(ends(before, factor))


@quick
@given(samples, factors)
def test_what_a_prompt_costs_on_both_arms_cancels(sample, factor):
    faster = [(tokens, seconds / factor) for tokens, seconds in sample]
    assert ends(ratio_of_rates(faster, sample)) == near([factor] * 3)


@quick
@given(samples, samples)
def test_swapping_the_arms_inverts_a_speed_up(ours, theirs):
    there, back = ratio_of_rates(ours, theirs), ratio_of_rates(theirs, ours)
    assert there.low <= there.value <= there.high
    assert there.value * back.value == near(1)


@quick
@given(unit, unit, factors)
def test_one_request_decides_nothing(ours, theirs, floor):
    for estimate in ratio_of_sums([ours[0]], [ours[1]]), ratio_of_rates([ours], [theirs]):
        assert estimate.at_least(floor) == "inconclusive"


@quick
@given(samples, st.integers(1, 8))
def test_a_few_requests_are_no_faster_or_slower_than_any(sample, few):
    rates = [tokens / seconds for tokens, seconds in sample]
    for end in ends(bootstrap_throughput(*zip(*sample, strict=True), few)):
        assert min(rates) * (1 - 1e-9) <= end <= max(rates) * (1 + 1e-9)


@quick
@given(st.lists(st.floats(-9, 9), min_size=3, max_size=3).map(sorted), st.lists(st.floats(-9, 9)).map(sorted))
def test_a_higher_floor_never_gives_a_better_verdict(points, floors):
    estimate = Estimate(value=points[1], low=points[0], high=points[2])
    verdicts = [estimate.at_least(floor) for floor in (-math.inf, *floors, math.inf)]
    assert verdicts == sorted(verdicts, key=["pass", "inconclusive", "fail"].index)
    assert (verdicts[0], verdicts[-1]) == ("pass", "fail")


@quick
@given(st.lists(st.integers(0, 99), max_size=16), st.lists(st.integers(0, 99), min_size=1, max_size=9))
def test_a_loop_is_seen_after_any_opening_and_is_over_once_it_breaks(opening, stretch):
    assert loops(opening + stretch * 16)
    assert not loops([*opening, *stretch * 16, 100])
