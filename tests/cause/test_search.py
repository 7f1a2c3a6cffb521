"""The search by itself, over values whose truth is known."""

import math
import random

import pytest

from specconform._cli.bisect.search import Search, Sighting


def search(size, look, *, times=9, timed=False):
    """The ends have been run once, as the command does before it searches."""
    runs = [(0, "search"), (size - 1, "search")]

    def counted(at, purpose):
        runs.append((at, purpose))
        return look(at)

    ends = {0: [Sighting(False)], size - 1: [Sighting(True, times)]}
    return Search(size, counted, ends, timed=timed).run(), runs


@pytest.mark.parametrize("size", [2, 3, 4, 5, 8, 9, 11, 17, 33, 100])
def test_every_change_is_found_in_log_n_plus_3_runs_and_confirmed(size):
    for first in range(1, size):
        outcome, runs = search(size, lambda at, first=first: Sighting(at >= first, 9))
        assert outcome == ("found", first - 1, first)
        assert sum(purpose == "search" for _, purpose in runs) <= math.log2(size) + 3
        assert {at for at, purpose in runs if purpose != "search"} == {first - 1, first}


def test_a_value_without_a_verdict_is_never_a_neighbour():
    rng = random.Random(0)
    for _ in range(300):
        first, broken = rng.randrange(1, 12), set(rng.sample(range(1, 11), rng.randrange(11)))
        outcome, runs = search(12, lambda at, f=first, b=broken: Sighting(None if at in b else at >= f, 9))
        working = sorted(set(range(12)) - broken)
        assert outcome == ("found", max(at for at in working if at < first), min(at for at in working if at >= first))
        assert all(purpose == "search" for at, purpose in runs if at in broken)


@pytest.mark.parametrize(
    ("chance", "times", "least_right", "most_wrong"),
    [(0.8, 1, 196, 2), (0.5, 1, 184, 10), (0.5, 9, 184, 10), (0.25, 1, 70, 12)],
)
def test_a_rare_finding_seldom_gets_the_wrong_neighbours(chance, times, least_right, most_wrong):
    rng, right, wrong = random.Random(1), 0, 0
    for _ in range(200):
        first = rng.randrange(1, 11)
        outcome, _ = search(11, lambda at, f=first: Sighting(at >= f and rng.random() < chance, times), times=times)
        right += outcome == ("found", first - 1, first)
        wrong += outcome.kind == "found" and outcome.present != first
    print(f"of 200 searches, {right} right and {wrong} wrong")
    assert (right >= least_right, wrong <= most_wrong) == (True, True)


def test_a_clock_that_errs_one_time_in_ten_seldom_does():
    rng, right, wrong = random.Random(2), 0, 0
    for _ in range(200):
        first = rng.randrange(1, 11)
        outcome, _ = search(11, lambda at, f=first: Sighting((at >= f) != (rng.random() < 0.1)), timed=True)
        right += outcome == ("found", first - 1, first)
        wrong += outcome.kind == "found" and not outcome.absent < first <= outcome.present
    print(f"of 200 searches, {right} right and {wrong} wrong")
    assert (right >= 160, wrong <= 2) == (True, True)


def test_a_second_change_is_reported():
    outcome, _ = search(5, lambda at: Sighting(at in (1, 3, 4), 9))
    assert outcome == ("not_monotonic", 2, 1)


def test_a_finding_that_shows_only_once_has_no_neighbours():
    assert search(4, lambda at: Sighting(False, 1))[0].kind == "unsure"
