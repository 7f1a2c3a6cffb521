"""Each fault of a decoder turns its check red, and what is harmless leaves all of them green."""

import sys

import pytest
from harness import FAKES, Lab, toy_matrix

CHECKS = ("identity", "drafting", "logprobs", "sampling", "state")
SERVER = (sys.executable, str(FAKES / "decoder_server.py"))
# These need requests to overlap, or a client to hang up in time, however busy the machine is.
SLOW = dict.fromkeys(("alters_copies", "collapses_under_load", "wrong_after_cancel"), 0.05)

FAULTS = {
    "garbage_at_k_plus_one": ("identity", "in 1 of"),
    "garbage_late": ("identity", "1 wrong token"),
    "alters_copies": ("identity", "1 wrong token"),
    "nan_logits": ("identity", "wrong tokens"),
    "never_drafts": ("drafting", "the server drafted nothing"),
    "stops_drafting": ("drafting", "sent last"),
    "short_drafter_context": ("drafting", "(with a long prompt)"),
    "needs_the_cache": ("drafting", "(with the prompt cache off)"),
    "counts_twice": ("drafting", "the counters disagree with the"),
    "counts_the_bonus": ("drafting", "the counters disagree"),
    "collapses_under_load": ("drafting", "acceptance collapses under load"),
    "k_too_small": ("drafting", "k is 3, but"),
    "k_too_large": ("drafting", "or k is over 3"),
    "zero_logprobs": ("logprobs", "has the logprob 0 and no alternatives"),
    "nan_logprobs": ("logprobs", "has the logprob nan"),
    "sharp_logprobs": ("logprobs", "off by more than the tolerance"),
    "logprobs_raise": ("logprobs", "IndexError"),
    "ban_skips_runs": ("sampling", "a ban does not hold"),
    "bias_skips_runs": ("sampling", "logit bias does not hold"),
    "penalty_skips_runs": ("sampling", "a penalty does not hold"),
    "stale_penalty": ("sampling", "a penalty does not hold"),
    "min_p_skips_runs": ("sampling", "min-p does not hold"),
    "top_p_skips_runs": ("sampling", "top-p does not hold"),
    "top_k_skips_runs": ("sampling", "top-k does not hold"),
    "samples_greedily": ("sampling", "sampled requests are decoded greedily"),
    "wrong_on_a_hit": ("state", "the same prompt again gets a wrong token"),
    "wrong_on_later_turns": ("state", "a later turn gets a wrong token"),
    "wrong_after_longer": ("state", "a prompt that the cache holds more of gets a wrong token"),
    "wrong_after_cancel": ("state", "a cancelled stream gets a wrong token"),
    "collapses_on_a_hit": ("state", "0 drafts accepted, where the same reply had"),
    "loses_reuse": ("state", "cache reuse is lost"),
}
HARMLESS = {
    "good": "",
    "lookup": "",
    "quirks": "counts_past_the_limit finer_cache remembers",
    "cautious": "plain_when_sampled plain_with_logprobs refuses_min_p",
}


def matrix(cases, *tables, env="TOY_NOISE = 0.1", **options):
    """`cases` maps each draft's name to its faults and the checks that run on it."""
    drafts = {
        name: f'env = {{ FAULT = "{faults}", TOY_STEP = {SLOW[name]} }}' if name in SLOW else f'env.FAULT = "{faults}"'
        for name, (faults, _) in cases.items()
    }
    used = {check for _, checks in cases.values() for check in checks}
    off = [
        f'[cases."*-{name}-k*".checks]\n' + "".join(f'{check}.level = "off"\n' for check in used - set(checks))
        for name, (_, checks) in cases.items()
    ]
    text = toy_matrix(*tables, *off, drafts=drafts, command=SERVER, env=env, checks=used, **options)
    return text.replace('lookup]\nmethod = "draft"\nmodel = "toy.gguf"', 'lookup]\nmethod = "ngram"')


def alone(faults):
    return {name: (name, [check]) for name, (check, _) in faults.items()}


def warnings(run, draft):
    return [result["summary"] for result in run.results(draft, level="warn")]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    cases = {name: (faults, CHECKS) for name, faults in HARMLESS.items()} | alone(FAULTS)
    cases |= {name: (name, CHECKS) for name in ("zero_logprobs", "loses_the_tail")}
    cases["refuses_logprobs"] = "refuses_logprobs", ["logprobs"]
    cases["rambling_lookup"] = "stutters", ["drafting"]
    cases["tiring_lookup"] = "stutters stops_drafting", ["drafting"]
    cases["garbage_at_k_five"] = "garbage_at_k_five", ["identity"]
    text = matrix(cases).replace('k = 3\nenv.FAULT = "garbage_at_k_five', 'k = [4, 5]\nenv.FAULT = "garbage_at_k_five')
    return Lab(tmp_path_factory.mktemp("decoding")).run(matrix=text)


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_turns_its_check_red(run, name):
    check, cause = FAULTS[name]
    result = run.result(name, check)
    assert (result["verdict"], cause in result["summary"]) == ("fail", True), result["summary"]


@pytest.mark.parametrize("name", HARMLESS)
def test_what_is_harmless_stays_green(run, name):
    assert run.outcomes(name) == dict.fromkeys(CHECKS, "pass")
    assert all(
        result["figures"]["accepted"] > 0 and result["figures"]["smallest_fault"] for result in run.results(name)
    )
    assert len(warnings(run, name)) == (name == "cautious")


@pytest.mark.parametrize(("name", "red"), [("zero_logprobs", "logprobs"), ("loses_the_tail", "identity")])
def test_one_cause_one_red(run, name, red):
    assert run.outcomes(name) == dict.fromkeys(CHECKS, "pass") | {red: "fail"}


def test_corruption_at_one_k_fails_that_k_alone(run):
    assert [result["verdict"] for result in run.results("garbage_at_k_five")] == ["pass", "fail"]


def test_a_look_up_is_judged_on_a_model_that_keeps_to_no_cycle(run):
    healthy, tiring = (run.result(f"{name}_lookup", "drafting") for name in ("rambling", "tiring"))
    assert (healthy["verdict"], "left out: k and long prompts" in healthy["summary"]) == ("pass", True)
    assert (tiring["verdict"], tiring["figures"]["faults"]) == ("fail", "faded")


def test_what_an_engine_declines_to_speculate_on_is_said(run):
    assert "turns speculation off for requests that ask" in run.result("cautious", "logprobs")["summary"]
    assert "drafted nothing with top-p, top-k, temperature" in run.result("cautious", "sampling")["summary"]
    assert "refuses requests with min-p" in warnings(run, "cautious")[0]
    assert run.result("refuses_logprobs", "logprobs")["verdict"] == "unsupported"


def test_a_failure_gives_the_request(run):
    assert "prompt length-4, sent alone" in run.result("garbage_at_k_plus_one", "identity")["details"]
    assert "prompt identifiers-" in run.result("alters_copies", "identity")["details"]
    assert '"cache_prompt":false' in run.result("needs_the_cache", "drafting")["details"]
    assert "speculative: ' w7" in run.result("wrong_on_later_turns", "state")["details"]


def test_a_fault_of_the_engine_warns_and_hides_no_other(lab):
    cases = {
        "good": ("", ["sampling", "state"]),
        "worse": ("bias_skips_runs wrong_on_later_turns", ["sampling", "state"]),
    }
    run = lab.run(matrix=matrix(cases, env='ENGINE_FAULT = "ignores_ban samples_greedily wrong_on_a_hit"'))
    assert run.outcomes("good") == {"sampling": "pass", "state": "pass"}
    for own in "a ban does not hold", "decoded greedily", "the same prompt again":
        assert any("the engine's own" in warning and own in warning for warning in warnings(run, "good"))
    assert "logit_bias" in run.result("worse", "sampling")["figures"]["faults"]
    assert run.result("worse", "state")["figures"]["faults"] == "later_turn"


def test_faults_that_need_prompt_logprobs_or_counted_steps(lab):
    faults = {
        "shifted_prompt_logprobs": ("logprobs", "prompt token"),
        "drops_logprobs": ("logprobs", "logprobs for 12 tokens"),
        "k_too_large": ("drafting", "k is 3, but drafts are longer"),
        "stale_penalty": ("sampling", "a penalty does not hold"),
        "loses_reuse": ("state", "cache reuse is lost"),
    }
    text = matrix({"good": ("counts_past_the_limit", CHECKS)} | alone(faults), engine="context = 512")
    run = lab.run(matrix=text.replace('"llamacpp"', '"vllm"').replace('"toy.gguf"', f'"{lab.folder}"'))
    assert run.outcomes("good") == dict.fromkeys(CHECKS, "pass")
    for name, (check, cause) in faults.items():
        assert (run.result(name, check)["verdict"], cause in run.result(name, check)["summary"]) == ("fail", True)


@pytest.mark.slow
def test_the_standard_profile_judges_more_tokens_and_sees_slighter_faults(lab):
    slight = "temperature_skips_runs", "trusts_drafts"
    cases = {"good": ("", ["identity", "sampling"])} | {name: (name, ["sampling"]) for name in slight}
    workloads = "workloads = { sharegpt.enabled = false, reasoning.enabled = false, tools.enabled = false }"
    run = lab.run(matrix=matrix(cases, workloads=workloads, env="").replace('"quick"', '"standard"'))
    assert run.outcomes("good") == {"identity": "pass", "sampling": "pass"}
    assert run.result("good", "identity")["figures"]["tokens"] >= 6000
    assert all("too_greedy" in run.result(name, "sampling")["figures"]["faults"] for name in slight)


def test_a_first_request_that_pays_fails_cold_start(lab):
    names = "compiles_at_first", "warms_only_sampling"
    run = lab.run(matrix=matrix({name: (name, ["cold_start"]) for name in names}, env="TOY_STEP = 0.002"))
    assert [run.result(name, "cold_start")["verdict"] for name in names] == ["fail", "fail"]


def test_wear_fails_a_soak(lab):
    worn = {"acceptance_decays": "acceptance", "leaks": "memory", "slows_down": "speed"}
    cases = {name: (name, ["soak"]) for name in ("good", *worn)}
    run = lab.run(matrix=matrix(cases, "[checks.soak]\nseconds = 4", env="TOY_STEP = 0.002"))
    for name, trend in worn.items():
        result = run.result(name, "soak")
        assert (result["verdict"], trend in result["figures"]["faults"]) == ("fail", True)
    # Speed on a busy machine proves nothing; a pass is shown on made-up rounds.
    assert run.result("good", "soak")["figures"]["faults"] in ("", "speed")


def test_a_soak_with_no_trend_to_explain_boots_no_baseline(lab):
    run = lab.run(matrix=matrix({"good": ("", ["soak"])}, "[checks.soak]\nseconds = 0.01", env=""))
    assert (run.result("good", "soak")["figures"]["rounds"] < 12, run.verdict["boots"]) == (True, 1)
