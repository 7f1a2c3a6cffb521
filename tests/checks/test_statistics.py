import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from specconform.checks._shared.statistics import poisson_limit, ratio_of_sums, student_t


@pytest.mark.parametrize(("degrees", "tabled"), [(1, 12.706), (2, 4.303), (3, 3.182), (9, 2.262), (120, 1.98)])
def test_critical_values_match_the_tables(degrees, tabled):
    assert student_t(degrees) == pytest.approx(tabled, rel=0.01)


@pytest.mark.parametrize("requests", [4, 30])
def test_the_interval_covers_the_truth_as_often_as_it_says(requests):
    luck, covered = np.random.default_rng(0), 0
    for _ in range(1000):
        proposed = luck.integers(30, 120, requests)
        # Prompts differ in how easy they are, which a binomial interval would miss.
        estimate = ratio_of_sums(luck.binomial(proposed, luck.beta(6, 4, requests)), proposed)
        covered += estimate.low <= 0.6 <= estimate.high
    assert 925 <= covered <= 975


@given(st.lists(st.tuples(st.integers(0, 999), st.integers(1, 999)), min_size=1))
def test_an_estimate_lies_in_its_interval(pairs):
    estimate = ratio_of_sums(*zip(*pairs, strict=True))
    assert estimate.low <= estimate.value <= estimate.high


@pytest.mark.parametrize("expected", [1, 20, 2000])
def test_the_poisson_limit_is_passed_as_rarely_as_asked(expected):
    counts = np.random.default_rng(0).poisson(expected, 200_000)
    limit = poisson_limit(expected, 0.01)
    assert np.mean(counts > limit) <= 0.0105 < np.mean(counts > limit - 2)
