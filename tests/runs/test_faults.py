"""Each fault turns its own check red and no other, with all four checks running. The server is the toy one."""

import pytest
from harness import Lab, codes, fault, toy_matrix

HEALTHY = dict.fromkeys(("identity", "cold_start", "acceptance", "memory"), "pass")
FAULTS = {
    "wrong_tokens": ("identity", "wrong_token.alone"),
    "lost_tail": ("identity", "lost_text.token_limit"),
    "cold": ("cold_start", "slow_start"),
    "collapsed_acceptance": ("acceptance", "low_acceptance"),
    "crash_under_load": ("memory", "crash"),
    "hang_under_load": ("memory", "hang"),
    "errors_under_load": ("memory", "request_failed"),
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("faults"))
    drafts = {"good": ""} | {name: fault(name) for name in (*FAULTS, "speculation_off")}
    finished = lab.run(
        matrix=toy_matrix("[timeouts]\nstall = 3", drafts=drafts, env="TOY_NOISE = 0.1, TOY_STEP = 0.008")
    )
    assert not lab.leftovers()
    return finished


def test_a_healthy_server_passes_although_near_ties_flip(run):
    assert run.outcomes("good") == HEALTHY
    metrics = run.result("good", "identity")["figures"]
    assert metrics["match"] == "within noise"
    assert 0 < metrics["max_regret"] < metrics["tolerance"]


@pytest.mark.parametrize("name", FAULTS)
def test_one_cause_one_red(run, name):
    check, code = FAULTS[name]
    assert run.outcomes(name) == HEALTHY | {check: "fail"}
    assert codes(run.result(name, check))[0] == code


def test_a_server_that_never_drafts_is_green_nowhere(run):
    assert run.outcomes("speculation_off") == dict.fromkeys(HEALTHY, "inconclusive") | {"acceptance": "fail"}


def test_only_the_slow_start_costs_a_second_boot(run):
    assert (run.status, run.verdict["verdict"]) == (1, "fail")
    cases = len(run.verdict["selection"]["cases"])
    assert run.verdict["boots"] == cases + 2
    assert len(run.server("toy-m-cold-k3")["boots"]) == 2


def test_a_wrong_token_is_shown_in_its_place(run):
    details = run.result("wrong_tokens", "identity")["details"]
    for part in ("prompt ", "sent alone", "token 6 of ", " is id 1234", "regret", "tolerance", "baseline:  "):
        assert part in details
    assert "speculative: ' w1234" in details
    assert details.endswith("-k 'test_greedy_output_matches_the_baseline[toy-m-wrong_tokens-k3]'")
    # The terminal shortens each finding's heading, since the summary above it says the same.
    assert all(line in run.output for line in details.splitlines() if not line.startswith("wrong_token."))


@pytest.mark.parametrize("name", ["crash_under_load", "hang_under_load"])
def test_an_overload_keeps_its_partial_figures(run, name):
    result = run.result(name, "memory")
    metrics = result["figures"]
    assert (result["concurrency"], metrics["tainted_concurrency"], metrics["highest_safe_concurrency"]) == (4, 4, 2)
    assert metrics["ladder_done"][:2] == [1, 2]
    assert "toy server, pid" in result["details"]
