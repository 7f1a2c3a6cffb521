"""Findings, tests and settings that differ from an approved run's."""

import tomllib
from dataclasses import replace
from pathlib import Path

import pytest
from evidence import arms, found, reply, server, traffic, warned
from two_runs import MATRIX, compare, failing, finding, result, side

from specconform._evidence.run import Boot
from specconform._matrix.matrix import Matrix
from specconform.checks.identity.evidence import Outputs
from specconform.checks.regression.judge import BothRuns, OtherCases, no_worse, to_confirm
from specconform.checks.regression.settings import RegressionSettings
from specconform.checks.speedup.evidence import Speeds


def test_new_findings_are_counted_and_what_was_fixed_is_named():
    old = side(result("identity"), result("state"), result("stopping", "fail"), result("logprobs", "fail"))
    crashes = [result(check, "fail", known_issue="it does") for check in ("identity", "state")]
    judgement = compare(old, side(*crashes, result("stopping"), result("logprobs", "fail")))
    assert (found(judgement), judgement.metrics["fixed"]) == ({"new_finding": 2}, 1)
    assert [(row.check, row.status) for row in judgement.compared][-1] == ("stopping", "fixed")


def test_an_old_finding_does_not_hide_another_in_the_same_check():
    short, batched = finding("wrong_token.short_prompt"), finding("wrong_token.batched")
    one, two = failing(short), failing(short, batched, known_issue="any")
    assert (found(compare(one, two)), found(compare(two, two))) == ({"new_finding": 1}, {})
    assert (compare(two, one).verdict, compare(two, one).metrics["fixed"]) == ("pass", 1)


@pytest.mark.parametrize(
    ("then", "now", "grown"),
    [
        ((1, 118), (3, 118), False),
        ((1, 118), (9, 118), True),
        ((1, 6), (6, 6), True),
        ((43, 118), (52, 118), False),
        ((457, 2348), (600, 2348), False),
        ((457, 2348), (1200, 2348), True),
        ((4, 20), (24, 118), False),  # a larger profile
    ],
)
def test_a_finding_fails_once_it_is_clearly_larger(then, now, grown):
    old, new = (failing(finding("wrong_token.alone", *count)) for count in (then, now))
    assert found(compare(old, new)) == ({"grown_finding": 1} if grown else {})


@pytest.mark.parametrize(("then", "now", "grown"), [(1, 2, False), (1, 3, True), (2, 3, False), (2, 4, True)])
def test_short_prompts_are_no_sample_so_two_more_lengths_are_growth(then, now, grown):
    old, new = (failing(finding("wrong_token.short_prompt", count, 6)) for count in (then, now))
    assert found(compare(old, new)) == ({"grown_finding": 1} if grown else {})


@pytest.mark.parametrize(
    ("code", "wrong", "grown"), [("alone", 25, False), ("alone", 170, True), ("short_prompt", 170, False)]
)
def test_as_many_outputs_with_far_more_wrong_tokens_are_growth(code, wrong, grown):
    same = finding(f"wrong_token.{code}", 4, 14)
    old, new = (failing(same, metrics={"wrong_tokens": count, "tokens": 600}) for count in (4, wrong))
    assert found(compare(old, new)) == ({"grown_finding": 1} if grown else {})


@pytest.mark.parametrize(("speed", "verdict"), [(90.0, "pass"), (25.0, "inconclusive")])
def test_a_slow_server_on_a_busy_host_is_no_pass(speed, verdict):
    quiet = result("speedup", metrics={"speedup": 2.0, "output_tokens_per_s": 100.0})
    busy = result("speedup", "inconclusive", level="warn", metrics={"contention": "cpu", "output_tokens_per_s": speed})
    old, new = (side(result("state"), each, speedup=arms(Speeds(samples=()))) for each in (quiet, busy))
    assert compare(old, new).verdict == verdict


def test_a_finding_in_both_arms_fails_only_when_it_is_new():
    shared = side(result("identity", findings=(finding("wrong_token.alone", arm="both"),)))
    assert (found(compare(side(result("identity")), shared)), found(compare(shared, shared))) == (
        {"new_finding": 1},
        {},
    )
    assert found(compare(shared, failing(finding("wrong_token.alone")))) == {"new_finding": 1}


def test_a_check_that_crashed_has_fixed_nothing():
    crashed = failing(finding("crash"), metrics={"fault": "crash"})
    assert compare(failing(finding("wrong_token.alone")), crashed).metrics["fixed"] == 0


def test_a_new_failure_that_only_warns_decides_nothing_and_an_excused_clock_is_timed_again():
    old, slow = side(result("cold_start")), (finding("slow_start"),)
    judgement = compare(old, failing(*slow, check="cold_start", level="warn"))
    assert (judgement.verdict, [row.status for row in judgement.compared]) == ("pass", ["warn"])
    runs = BothRuns(old, failing(*slow, check="cold_start", known_issue="it varies"), RegressionSettings())
    assert (found(no_worse(runs)), [test.check for test in to_confirm(runs)]) == ({"new_finding": 1}, ["cold_start"])


def test_a_partial_or_red_approved_run_is_said_and_is_no_precedent():
    old = replace(side(result("state")), red=("stopping",))
    assert warned(compare(old, side(result("state"), result("identity")))) == [
        "red_approved_run",
        "partial_approved_run",
    ]
    assert found(compare(old, side(result("state"), result("identity", "fail", known_issue="any")))) == {
        "new_finding": 1
    }


@pytest.mark.parametrize(
    ("code", "count", "wanted"),
    [("wrong_token.alone", 2, {}), ("wrong_token.alone", 60, {"grown_finding": 1}), ("crash", 1, {"new_finding": 1})],
)
def test_a_case_that_the_approved_run_did_not_judge_is_held_to_its_other_cases(code, count, wanted):
    others = OtherCases("monday", [result("identity", "fail", findings=(finding("wrong_token.alone"),))], planned=True)
    new = failing(finding(code, count), known_issue="any")
    judgement = no_worse(BothRuns(None, new, RegressionSettings(), others=others))
    assert (found(judgement), warned(judgement)) == (wanted, ["partial_approved_run"])


def test_memory_and_cold_start_warn_but_a_lower_safe_concurrency_fails():
    def measured(verdict="pass", safe=64, kv=1000, peak=2**30, cold=0.9):
        memory = {"highest_safe_concurrency": safe, "kv_tokens": kv, "peak_bytes": peak}
        ratio = {"ratio": cold, "ratio_interval": [cold - 0.05, cold + 0.05]}
        return side(result("memory", verdict, metrics=memory), result("cold_start", metrics=ratio))

    worse = compare(measured(), measured(kv=800, peak=2**31, cold=0.6))
    assert (worse.verdict, warned(worse)) == ("pass", ["drop.memory", "drop.memory", "drop.cold_start"])
    assert compare(measured(), measured(safe=32)).verdict == "pass"
    assert compare(measured("fail"), measured("fail", safe=60)).verdict == "fail"
    assert compare(measured("fail"), measured("fail", safe=None)).verdict == "fail"


def test_changed_greedy_output_warns():
    def writing(*outputs):
        phase = traffic([reply(f"p{i}", tokens=tokens) for i, tokens in enumerate(outputs)])
        return side(result("identity"), identity=arms(Outputs(prompts={}, phases=(phase,))))

    judgement = compare(writing((1, 2), (3, 4), (5, 6)), writing((1, 2, 9), (3, 5)))
    assert (judgement.verdict, warned(judgement), judgement.metrics["outputs_changed"]) == (
        "pass",
        ["rewritten_outputs"],
        1,
    )


@pytest.mark.parametrize(
    ("then", "now", "narrowed", "verdict"),
    [
        (result("state"), [], False, "pass"),  # the matrix still has it
        (result("state"), [result("state", "skipped", level="off")], True, "fail"),
        (result("state"), [result("state", "unsupported")], False, "fail"),
        (result("state", "unsupported"), [result("state", "unsupported")], False, "pass"),
        (result("soak"), [], False, "fail"),
        (result("soak"), [], True, "pass"),
        (result("speedup", workload="chat"), [result("speedup")], True, "fail"),
        (result("speedup", concurrency=7), [], False, "fail"),
    ],
)
def test_a_test_is_missing_unless_the_selection_left_it_out(then, now, narrowed, verdict):
    judgement = compare(side(result("stopping"), then), side(result("stopping"), *now), narrowed)
    assert (judgement.verdict, "no longer judged" in judgement.summary) == (verdict, verdict == "fail")


@pytest.mark.parametrize(
    ("limit", "verdict"),
    [('cold_start.workload = "repetitive"', "pass"), ("acceptance.min_rate.repetitive = 0.5", "fail")],
)
def test_acceptance_on_repetitive_prompts_is_gone_only_if_the_approved_matrix_asked_for_it(limit, verdict):
    then = Matrix.restore(Path("m.toml"), MATRIX.tables() | {"checks": tomllib.loads(limit)})
    old = side(result("stopping"), result("acceptance", workload="repetitive"), matrix=then)
    assert compare(old, side(result("stopping"))).verdict == verdict


def test_a_new_case_is_skipped_a_lost_one_fails_and_nothing_in_common_is_no_pass():
    one = side(result("state"))
    assert [compare(*pair).verdict for pair in [(None, one), (one, None), (one, side(result("state", "error")))]] == [
        *("skipped", "fail", "inconclusive")
    ]


def test_an_acceptance_holds_only_for_the_run_that_it_names():
    old = side(result("state"))
    assert compare(old, None, supersedes="monday").advisory
    lapsed = compare(replace(old, run_id="tuesday"), None, supersedes="monday")
    assert (lapsed.advisory, 'supersedes = "tuesday"' in lapsed.details) == (False, True)


def test_changes_name_the_image_and_flags_but_not_ports_or_folders():
    def booted(image, *flags):
        boot = Boot(command=("serve", *flags), env={}, log="", image=image)
        return side(result("state"), record=server().model_copy(update={"boots": (boot,)}))

    old = booted("v1@sha256:a", "--port", "1", "-m", "/a/m.gguf", "--seed", "-1", "--eager")
    new = booted("v2@sha256:b", "--port", "2", "-m", "/b/m.gguf", "--seed", "0")
    assert compare(old, new).changes == (
        "image: v1@sha256:a -> v2@sha256:b",
        "flags: removed --seed -1, removed --eager, added --seed 0",
    )


def test_changes_name_the_samples_that_a_budget_cut():
    cut = side(result("state"), record=server().model_copy(update={"shares": {"state": 0.2}}))
    (change,) = compare(cut, side(result("state"))).changes
    assert "state" in change
