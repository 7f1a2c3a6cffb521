import tomllib
from pathlib import Path

from harness import toy_matrix

from specconform._evidence.verdict import Result, Verdict
from specconform._matrix.matrix import Matrix
from specconform.checks._shared.reporting import FinishedRun
from specconform.checks.speedup import advice


def result(draft, check, verdict="pass", **fields):
    return Result(case=f"toy-m-{draft}-k3", check=check, verdict=verdict, level="gate", summary="", **fields)


def speed(draft, ratio, concurrency=1, unclear=0.05):
    metrics = {"speedup": ratio, "speedup_interval": [ratio - unclear, ratio + unclear]}
    return result(draft, "speedup", workload="code", concurrency=concurrency, metrics=metrics)


def advised(*results):
    matrix = Matrix.restore(Path("matrix.toml"), tomllib.loads(toy_matrix(drafts={"a": "", "b": ""})))
    return advice.lines(FinishedRun(matrix, None, Verdict(verdict="pass", summary="", results=results), []))


def test_the_best_choice_changes_with_load_and_none_is_a_choice():
    assert advised(speed("a", 2.0), speed("b", 1.5), speed("a", 1.2, 8), speed("b", 1.25, 8), speed("a", 0.8, 32)) == [
        "toy-m: use a-k3 for code at concurrency 1",
        "toy-m: it is too close to call between a-k3 and b-k3 for code at concurrency 8",
        "toy-m: use no speculation for code at concurrency 32",
        "toy-m-a-k3: stops paying on code between concurrency 8 (1.20x) and 32 (0.80x)",
    ]


def test_disturbed_clocks_give_no_advice():
    busy = {"min_ratio": 1.0, "contention": "cpu"}
    untimed = result("b", "speedup", "inconclusive", workload="code", concurrency=1, metrics=busy)
    ladder = {"ladder": [1, 8], "ladder_tokens_per_s": [50.0, 50.0], "tainted_concurrency": None}
    assert advised(speed("a", 0.5), untimed) == []
    assert len(advised(result("a", "memory", metrics=ladder))) == 1
    assert advised(result("a", "memory", metrics=ladder | busy)) == []


def test_a_rung_that_was_killed_before_any_reply_shows_no_levelling_off():
    def advice_at(top_rate):
        ladder = {"ladder": [1, 8, 64], "ladder_tokens_per_s": [50.0, 300.0, top_rate], "tainted_concurrency": 64}
        return advised(result("a", "memory", "fail", concurrency=64, metrics=ladder))

    assert (len(advice_at(0.0)), len(advice_at(290.0))) == (0, 1)


def test_a_gain_within_its_own_doubt_is_too_close_to_call():
    assert "too close to call between a-k3 and no speculation" in advised(speed("a", 1.03))[0]


def test_a_draft_that_corrupts_output_is_not_advised_however_fast():
    for known_issue in None, "it is known":
        assert advised(speed("a", 3.0), speed("b", 1.5), result("a", "identity", "fail", known_issue=known_issue)) == [
            "toy-m: use b-k3 for code at concurrency 1",
            "toy-m: a-k3 is left out where it does not pass identity",
        ]


def test_a_draft_that_runs_out_of_memory_is_advised_only_below_that_load():
    timed = [speed(draft, ratio, load) for draft, ratio in (("a", 3.0), ("b", 1.5)) for load in (1, 32)]
    assert advised(*timed, result("a", "memory", "fail", concurrency=32)) == [
        "toy-m: use a-k3 for code at concurrency 1",
        "toy-m: use b-k3 for code at concurrency 32",
        "toy-m: a-k3 is left out where it does not pass memory",
    ]


def goodput(draft, served, baseline, verdict="pass", workload="code"):
    metrics = {"goodput": served, "baseline_goodput": baseline, "highest_rate": served, "highest_rate_below": 99.0}
    if baseline:
        ratio = served / baseline
        metrics |= {"goodput_ratio": ratio, "goodput_ratio_interval": [ratio - 0.1, ratio + 0.1]}
    return result(draft, "goodput", verdict, workload=workload, concurrency=1, metrics=metrics)


def test_goodput_picks_a_draft_even_where_the_baseline_serves_nothing_in_time():
    for baseline in 4.0, 0.0:
        (line,) = advised(goodput("a", 6.0, baseline), goodput("b", 9.0, baseline))
        assert "use b-k3 for code" in line
    assert "use no speculation for code" in advised(goodput("a", 2.0, 4.0, "fail"))[0]


def test_a_draft_that_misses_the_limits_is_not_advised_for_that_workload_however_fast():
    timed = speed("a", 3.0), speed("b", 1.5)
    assert "toy-m: use b-k3 for code at concurrency 1" in advised(*timed, goodput("a", 2.0, 4.0, "fail"))
    assert "toy-m: use a-k3 for code at concurrency 1" in advised(*timed, goodput("a", 2.0, 4.0, "fail", "chat"))
