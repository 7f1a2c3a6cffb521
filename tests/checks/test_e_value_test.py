import numpy as np
import pytest

from specconform.checks._shared import e_value_test


def sample(luck, count, greedy=0.0):
    chances = luck.beta(2, 1, count)
    return [list(zip(chances, luck.random(count) < chances + greedy * (1 - chances), strict=True))]


@pytest.mark.parametrize("count", [5, 100])
def test_fair_events_hardly_ever_raise_an_alarm(count):
    luck = np.random.default_rng(0)
    samples = [sample(luck, count) for _ in range(1000)]
    assert sum(e_value_test.too_often(series) or e_value_test.too_seldom(series) for series in samples) <= 1


def test_the_excess_that_a_pass_promises_to_catch_is_caught():
    luck = np.random.default_rng(0)
    share = e_value_test.smallest_excess(sample(luck, 400))
    assert 0.2 < share < 0.8
    assert sum(e_value_test.too_often(sample(luck, 400, share)) for _ in range(200)) >= 194


def test_events_that_are_too_rare_are_told_from_those_that_are_too_common():
    series = [[(0.6, False)] * 40]
    assert (e_value_test.too_seldom(series), e_value_test.too_often(series)) == (True, False)


def test_a_model_that_is_always_sure_cannot_show_greedy_decoding():
    assert e_value_test.smallest_excess([[(0.999, True)] * 100]) is None
    assert e_value_test.smallest_excess([[]]) is None
