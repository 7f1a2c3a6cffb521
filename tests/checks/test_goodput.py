"""Goodput, judged on a simulated queue: a few slots, each serving one request at a time."""

import heapq
import itertools
import random
import statistics
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
from evidence import DRAFTED, arms, case, found, recorded, reply, traffic, warned
from harness import toy_matrix

from specconform._base.errors import InputError
from specconform._evidence.run import Fault, Interference, Selected
from specconform._evidence.traffic import SpecDecodeCounts
from specconform._matrix.matrix import Matrix
from specconform._matrix.profiles import Sizes
from specconform._matrix.schema import Workload
from specconform._runner import selection, validation
from specconform.checks.goodput import attainment, compare, judge, search
from specconform.checks.goodput.evidence import RateSample, Sweep, Sweeps, rate_name
from specconform.checks.goodput.settings import Slo

SLO, LIMITS = Slo(500, 30), "goodput.ttft_ms = 500\ngoodput.tpot_ms = 30\n"
SIZES = Sizes("standard", "gpu")
TOKENS, SLOTS = 51, 8


def served(rate, tpot, drafts=DRAFTED, seed=0, boot=0, error=None, sizes=SIZES):
    """Eight slots at 20 ms a token can serve at most eight requests a second."""
    free, replies, luck = [0.0] * SLOTS, [], random.Random(f"{seed} {boot}")
    count = search.request_count(Workload(), sizes, rate)
    for index, due in enumerate(search.arrivals(seed, "chat", rate, count)):
        first = max(heapq.heappop(free) - due, 0) + 0.01
        last = first + (TOKENS - 1) * tpot / 1000 * luck.gauss(1, 0.03)
        heapq.heappush(free, due + last)
        clocks = {"started": due, "first_token": first, "last_token": last, "seconds": last, "chunks": 20}
        replies.append(reply(f"p{index}", count=TOKENS, error=error if index == 5 else None, **clocks))
    fault = Fault(kind="request", message=error, failed=1, sent=count) if error else None
    return RateSample(rate=rate, traffic=traffic(replies, SLOTS, drafts), fault=fault)


def swept(tpot, rates=None, slo=SLO, **options):
    samples = {}

    def send(rate):
        return samples.setdefault(rate, served(rate, tpot, **options))

    first = tuple(map(float, rates or [4]))
    search.sweep(send, first, slo, SIZES)
    ordered = tuple(samples[rate] for rate in sorted(samples))
    return Sweeps(sweeps=(Sweep(workload="chat", first_rates=first, given=bool(rates), samples=ordered),))


def baseline(tpot, rates=None, **options):
    return swept(tpot, rates, **{"drafts": SpecDecodeCounts(), "boot": 1} | options)


def judged(ours, theirs, more="", limits=LIMITS, **fields):
    return judge.keeps_up(arms(ours, theirs, **fields), case(limits + more, checks_on=["goodput"]), "chat")


def test_arrivals_are_seeded_and_poisson_at_exactly_their_rate():
    due = search.arrivals(3, "chat", 50, 5000)
    gaps = [after - before for before, after in itertools.pairwise(due)]
    assert due == search.arrivals(3, "chat", 50, 5000) != search.arrivals(4, "chat", 50, 5000)
    assert (statistics.mean(gaps), statistics.stdev(gaps)) == pytest.approx((0.02, 0.02), rel=0.05)
    assert 99.8 < due[-1] < 100


@pytest.mark.parametrize("rates", [None, [2, 5, 10, 14]])
def test_a_server_that_is_twice_as_fast_serves_more_and_holds_a_higher_rate(rates):
    judgement = judged(swept(10, rates), baseline(20, rates), "goodput.min_ratio = 1.3")
    figures = judgement.metrics
    assert (judgement.verdict, bool(judgement.detection_limit)) == ("pass", True)
    assert figures["goodput_ratio_interval"][0] > 1.3 < figures["goodput_ratio"] < 3
    assert 11 < figures["highest_rate"] < figures["highest_rate_below"] <= 1.1 * figures["highest_rate"] < 17
    assert 5 <= figures["baseline_highest_rate"] < 8


@pytest.mark.parametrize("rates", [None, [2, 5, 10]])
def test_a_slower_server_is_red(rates):
    assert found(judged(swept(25, rates), baseline(12, rates))) == {"low_goodput": 1}


def test_a_loss_at_one_rate_is_red_though_the_best_rates_tie():
    ours = swept(10, [2, 10])
    sweep = ours.sweeps[0]
    samples = (served(2, 40), *sweep.samples[1:])
    judgement = judged(Sweeps(sweeps=(sweep.model_copy(update={"samples": samples}),)), baseline(10, [2, 10]))
    assert (found(judgement), judgement.metrics["goodput_ratio"]) == ({"low_goodput": 1}, 1)


@pytest.mark.parametrize(("more", "verdict"), [("", "pass"), ("goodput.min_ratio = 1.2", "fail")])
def test_two_arms_that_serve_everything_tie(more, verdict):
    both = swept(10, [1, 2]), baseline(20, [1, 2])
    judgement = judged(*both, more)
    assert (judgement.verdict, judgement.metrics["goodput_ratio"], judgement.metrics["goodput"]) == (verdict, 1, 2)
    assert judge.to_confirm(arms(*both), case(LIMITS + more, checks_on=["goodput"]), ["chat"]) == []


@pytest.mark.parametrize("theirs", [20, 40, None])
def test_serving_no_request_in_time_is_red_whatever_the_baseline_does(theirs):
    both = swept(40, [2]), theirs and baseline(theirs, [2])
    judgement = judged(*both)
    assert (found(judgement), judgement.metrics["highest_rate"]) == ({"no_goodput": 64}, 0)
    confirmed = judge.to_confirm(arms(*both), case(LIMITS, checks_on=["goodput"]), ["chat"])
    assert confirmed == (["chat"] if theirs == 20 else [])


def test_a_baseline_that_serves_none_has_no_ratio():
    judgement = judged(swept(20, [2]), baseline(40, [2]), "goodput.min_ratio = 3")
    assert (judgement.verdict, "goodput_ratio" in judgement.metrics) == ("pass", False)


def test_a_rate_that_neither_arm_holds_warns():
    judgement = judged(swept(20, [4, 30]), baseline(20, [4, 30]))
    assert (judgement.verdict, warned(judgement)) == ("pass", ["rate_not_held"])


def test_a_growing_queue_is_no_goodput_even_without_a_limit_on_ttft():
    assert attainment.Attainment.of(served(32, 20), Slo(None, 30)).goodput == pytest.approx(8, rel=0.03)


def test_equal_servers_at_their_limit_never_fail_and_the_interval_covers_one():
    results = [judged(swept(20, [7], seed=seed), baseline(20, [7], seed=seed)) for seed in range(40)]
    intervals = [each.metrics["goodput_ratio_interval"] for each in results]
    assert "fail" not in {each.verdict for each in results}
    assert sum(low <= 1 <= high for low, high in intervals) >= 38


@pytest.mark.parametrize(("second", "verdict", "warnings"), [(10, "pass", ["slow_first_boot"]), (40, "fail", [])])
def test_a_second_boot_decides(second, verdict, warnings):
    judgement = judged(swept(40, [4]), baseline(20, [4]), second_boot=recorded(swept(second, [4])))
    assert (judgement.verdict, warned(judgement)) == (verdict, warnings)


@pytest.mark.parametrize(
    ("ours", "theirs", "red", "warnings"),
    [
        ("HTTP 500: boom", None, {"request_failed": 1}, []),
        ("HTTP 500: boom", "the connection broke", {}, ["lost_under_overload"]),
        ("HTTP 429: busy", None, {}, []),
    ],
)
def test_a_request_that_only_the_speculative_arm_loses_is_red(ours, theirs, red, warnings):
    judgement = judged(swept(10, [4], error=ours), baseline(20, [4], error=theirs))
    assert (found(judgement), warned(judgement)) == (red, warnings)
    assert judgement.metrics["goodput"] == 4 * 79 / 80


def test_timings_that_cannot_be_trusted_are_never_green():
    def disturbed(rate):
        return recorded(swept(10, [4]), interference={rate_name("chat", rate): Interference(suspended=5)})

    theirs = baseline(20, [4])
    assert judged(disturbed(4), theirs).verdict == "inconclusive"
    assert judged(swept(10, [4], drafts=SpecDecodeCounts()), theirs).verdict == "inconclusive"
    assert judged(swept(10, [4]), baseline(20, [4], drafts=DRAFTED)).verdict == "inconclusive"
    only_the_search = judged(disturbed(8), theirs)
    assert (only_the_search.verdict, len(only_the_search.left_out)) == ("pass", 1)
    assert "highest_rate" not in only_the_search.metrics


def matrix(*tables):
    return Matrix.restore(Path("m.toml"), tomllib.loads(toy_matrix(*tables, workloads="")))


@pytest.mark.parametrize(
    ("tables", "workloads", "notes"),
    [
        ("", [], 0),
        ("[workloads.code]\nrate = 2", [], 1),
        ("[checks.goodput]\ntpot_ms = 30", ["chat"], 0),
        ("[checks.goodput]\ntpot_ms = 30\n[workloads.code]\nrate = [5, 0.5]\nconcurrency = [1, 4]", ["code"], 0),
        ("[checks.goodput]\nttft_ms = { tools = 90 }\n[workloads.code]\nrate = 2", ["tools"], 1),
    ],
)
def test_it_has_a_test_for_each_workload_with_a_rate_or_a_limit(tables, workloads, notes):
    loaded = matrix(tables)
    (only,) = loaded.cases.values()
    assert [test.workload for test in selection.tests_of(loaded, only, "goodput")] == workloads
    assert sum("[checks.goodput]" in note for note in validation.notes(loaded)) == notes


@pytest.mark.parametrize(
    ("tables", "named"),
    [
        ("[checks.goodput]\nmin_ratio = 1", "ttft_ms"),
        ("[checks.goodput]\nttft_ms = 0", "ttft_ms"),
        ("[checks.goodput]\nttft_ms = { chat = 5 }\nmin_ratio = { code = 2 }", "code"),
        ("[workloads.code]\nrate = [2, 0]", "rate"),
    ],
)
def test_limits_that_say_nothing_are_refused(tables, named):
    with pytest.raises(InputError, match=named):
        matrix(tables)


def test_the_pause_between_the_turns_of_conversations_is_not_counted():
    first = served(4, 20).traffic
    later = [each.model_copy(update={"started": each.started + 100}) for each in first.replies]
    sample = RateSample(rate=4, traffic=traffic([*first.replies, *later]), waves=2)
    assert attainment.Attainment.of(sample, SLO).goodput == 4


def test_a_case_that_a_budget_cut_is_held_against_the_baselines_sweep_of_that_size():
    def cut(sweeps):
        return sweeps.sweeps[0].model_copy(update={"share": 0.5})

    theirs = Sweeps(sweeps=(*baseline(40, [4]).sweeps, cut(baseline(20, [4]))))
    assert judged(Sweeps(sweeps=(cut(swept(10, [4])),)), theirs).metrics["baseline_goodput"] == 4


def test_a_drop_since_the_approved_run_is_measured_on_the_rates_that_both_sent():
    def run(sweeps):
        both = {"goodput": arms(sweeps)}
        return SimpleNamespace(case=case(LIMITS, checks_on=["goodput"]), arms=both, sets_the_pace_for=lambda _: True)

    test, approved = Selected(case="c", check="goodput", workload="chat"), run(swept(10, [4, 12]))
    (slower,) = compare.measures(test, approved, run(swept(25, [4, 12])))
    (fewer_rates,) = compare.measures(test, approved, run(swept(10, [4])))
    assert (slower.gates, slower.sure, slower.loss > slower.least_drop, fewer_rates.loss) == (True, True, True, 0)


def edited(sweeps, rates, every, **fields):
    """With these fields in every so many replies at those rates."""

    def sample(each):
        own = [one if n % every else one.model_copy(update=fields) for n, one in enumerate(each.traffic.replies)]
        fault = Fault(kind="request", message="boom", failed=len(own[::every]), sent=len(own))
        changes = {"traffic": traffic(own, SLOTS, each.traffic.drafts), "fault": fault if "error" in fields else None}
        return each.model_copy(update=changes) if each.rate in rates else each

    (sweep,) = sweeps.sweeps
    return Sweeps(sweeps=(sweep.model_copy(update={"samples": tuple(map(sample, sweep.samples))}),))


@pytest.mark.parametrize(("rates", "every", "red"), [([4], 11, ["request_failed"]), ([4], 80, []), ([12], 11, [])])
def test_a_request_that_the_baseline_loses_under_overload_excuses_few_at_a_rate_that_it_holds(rates, every, red):
    ours = edited(swept(10, [4, 12]), rates, every, error="HTTP 500: boom")
    theirs = edited(baseline(20, [4, 12]), [12], 1000, error="the connection broke")
    assert (list(found(judged(ours, theirs))), judged(ours, theirs).verdict) == (red, "fail" if red else "pass")


@pytest.mark.parametrize(
    ("every", "theirs", "verdict"), [(2, 1000, "inconclusive"), (2, 3, "pass"), (40, 1000, "pass")]
)
def test_replies_that_are_cut_short_are_no_goodput(every, theirs, verdict):
    both = edited(swept(10, [4]), [4], every, count=1), edited(baseline(20, [4]), [4], theirs, count=1)
    assert judged(*both).verdict == verdict


def test_a_short_load_is_compared_with_the_start_of_a_long_one():
    def run(tpot, share, rates):
        sweeps = swept(tpot, rates, sizes=Sizes("standard", "gpu", share))
        limits = case("goodput.ttft_ms = 1000", checks_on=["goodput"])
        return SimpleNamespace(case=limits, arms={"goodput": arms(sweeps)}, sets_the_pace_for=lambda _: True)

    def is_drop(old, new):
        (measure,) = compare.measures(Selected(case="c", check="goodput", workload="chat"), old, new)
        return (measure.sure or measure.steady) and measure.loss > measure.least_drop

    for rates in [4, 10], None:
        assert [is_drop(run(20, 0, rates), run(tpot, 1, rates)) for tpot in (20, 60, 90)] == [False, True, True]
