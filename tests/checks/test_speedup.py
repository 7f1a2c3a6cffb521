from dataclasses import replace

import pytest
from evidence import DRAFTED, arms, case, recorded, warned
from speeds import plain, speeds

from specconform._evidence.run import Fault, Recording
from specconform._evidence.traffic import SpecDecodeCounts
from specconform.checks.speedup.evidence import Speeds
from specconform.checks.speedup.judge import pays_off, to_confirm


def on_gpu(checks="", method="draft"):
    return replace(case(checks, method, checks_on=("speedup",)), device="gpu")


def judge(ours, theirs=None, checks="", concurrency=1, method="draft", **fields):
    theirs = theirs or plain(concurrency=concurrency)
    return pays_off(arms(ours, theirs, **fields), on_gpu(checks, method), "code", concurrency)


@pytest.mark.parametrize(("rate", "verdict"), [(150, "pass"), (103, "pass"), (97, "fail")])
def test_pairing_resolves_a_few_percent_among_prompts_that_differ_fivefold(rate, verdict):
    judgement = judge(speeds(rate))
    low, high = judgement.metrics["speedup_interval"]
    assert (judgement.verdict, judgement.advisory, low < rate / 100 < high) == (verdict, False, True)


def test_a_server_as_fast_as_its_baseline_is_too_close_to_call_19_times_in_20():
    verdicts = [judge(speeds(100 + seed / 1e6)).verdict for seed in range(1, 201)]
    assert verdicts.count("inconclusive") >= 180


@pytest.mark.parametrize(
    ("checks", "concurrency", "method", "advisory"),
    [
        ("", 4, "draft", True),
        ("", 1, "ngram", True),
        ("speedup.min_ratio = 1", 4, "ngram", False),
        ("speedup.min_ratio.chat = 1", 4, "draft", True),
        ('speedup.level = "gate"', 4, "draft", False),
        ("speedup = { min_ratio = 1, gate_up_to = 2 }", 4, "draft", True),
    ],
)
def test_what_is_gated(checks, concurrency, method, advisory):
    judgement = judge(speeds(50, concurrency=concurrency), checks=checks, concurrency=concurrency, method=method)
    assert (judgement.verdict, judgement.advisory) == ("fail", advisory)


def test_a_crash_is_gated_even_where_the_ratio_only_warns():
    judgement = judge(Recording(fault=Fault(kind="crash", message="it died")), concurrency=4)
    assert (judgement.verdict, judgement.advisory) == ("fail", False)


def test_a_step_that_costs_more_than_it_yields_names_the_acceptance_to_reach():
    judgement = judge(speeds(80))  # 3 tokens a step, of k + 1 = 4
    assert judgement.metrics["break_even_length"] == pytest.approx(3 / 0.8, rel=0.01)
    assert judgement.metrics["break_even_rate"] == pytest.approx(2.75 / 3, rel=0.02)
    assert "try a smaller k" in judgement.details
    assert "yields at most 4" in judge(speeds(50)).details


def test_another_draft_can_be_the_one_to_beat():
    judgement = judge(speeds(150), checks='speedup.versus = "good"', rival=recorded(speeds(200, requests=8)))
    assert judgement.verdict == "fail"
    assert (judgement.metrics["speedup"], judgement.metrics["versus_ratio"]) == pytest.approx((1.5, 0.75), rel=0.02)
    assert judge(speeds(150), checks='speedup.versus = "good"', rival=Recording()).verdict == "inconclusive"


def test_a_second_boot_decides_and_only_a_gated_failure_costs_one():
    assert judge(speeds(80), second_boot=recorded(speeds(81))).verdict == "fail"
    recovered = judge(speeds(80), second_boot=recorded(speeds(130)))
    assert (recovered.verdict, warned(recovered)) == ("pass", ["slow_first_boot"])
    for rate, method, wanted in (80, "draft", 1), (130, "draft", 0), (80, "ngram", 0):
        assert len(to_confirm(arms(speeds(rate), plain()), on_gpu(method=method), [("code", 1)])) == wanted


@pytest.mark.parametrize(
    ("ours", "theirs", "cause"),
    [
        (speeds(150, client_lag=0.2), plain(), "the load client lagged by 200 ms"),
        (speeds(150), plain(client_lag=0.2), "the load client lagged"),
        (speeds(150, drafts=SpecDecodeCounts()), plain(), "drafted nothing"),
        (speeds(150, drafts=None), plain(), "no draft counters"),
        (speeds(150), plain(drafts=DRAFTED), "no baseline"),
        (speeds(150, requests=2), plain(), "only 2 requests"),
        (recorded(speeds(150), foreign_pids=("pid 7",)), plain(), "another process was on the GPU"),
        (speeds(150), Recording(fault=Fault(kind="boot", message="it died")), "no baseline to compare with"),
    ],
)
def test_a_fast_server_does_not_pass_on_unsound_evidence(ours, theirs, cause):
    judgement = judge(ours, theirs)
    assert (judgement.verdict, cause in judgement.summary) == ("inconclusive", True)


def test_other_processes_on_the_gpu_are_stored_under_their_released_key():
    assert judge(recorded(speeds(150), foreign_pids=("pid 7",)), plain()).metrics["strangers"] == "pid 7"


def test_requests_that_only_queued_or_that_loop_come_with_a_warning():
    assert judge(speeds(150)).warnings == ()
    (sample,) = speeds(150).samples
    looping = tuple(
        reply.model_copy(update={"tokens": (1, 2) * 20, "started": 10 * n}) for n, reply in enumerate(sample.replies)
    )
    rounds = (sample.rounds[0].model_copy(update={"replies": looping}),)
    queued = Speeds(samples=(sample.model_copy(update={"concurrency": 4, "rounds": rounds}),))
    assert warned(judge(queued, concurrency=4)) == ["queueing", "looping_replies"]
