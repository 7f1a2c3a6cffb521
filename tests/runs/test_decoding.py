"""Each fault of a decoder turns its check red, and what is harmless leaves all of them green."""

import json
import sys

import pytest
from harness import FAKES, Lab, codes, toy_matrix

CHECKS = ("identity", "drafting", "logprobs", "sampling", "state")
SERVER = (sys.executable, str(FAKES / "decoder_server.py"))
BUNDLED = "workloads = { sharegpt.enabled = false, reasoning.enabled = false, tools.enabled = false }"
# These need requests to overlap, or a client to hang up in time, however busy the machine is.
SLOW = dict.fromkeys(("alters_copies", "collapses_under_load", "wrong_after_cancel"), 0.05)

FAULTS = {
    "garbage_at_k_plus_one": ("identity", "wrong_token.short_prompt"),
    "garbage_late": ("identity", "wrong_token.long_reply"),
    "alters_copies": ("identity", "wrong_token.batched"),
    "nan_logits": ("identity", "wrong_token.alone wrong_token.batched wrong_token.short_prompt"),
    "never_drafts": ("drafting", "no_drafts"),
    "stops_drafting": ("drafting", "idle_drafter.later_request"),
    "short_drafter_context": ("drafting", "idle_drafter.long_prompt"),
    "needs_the_cache": ("drafting", "idle_drafter.cache_off"),
    "counts_twice": ("drafting", "wrong_counters"),
    "counts_the_bonus": ("drafting", "wrong_counters"),
    "collapses_under_load": ("drafting", "acceptance_collapse.under_load"),
    "k_too_small": ("drafting", "wrong_k"),
    "k_too_large": ("drafting", "wrong_counters"),
    "skips_every_other_step": ("drafting", "too_few_drafts"),
    "zero_logprobs": ("logprobs", "invalid_logprob"),
    "nan_logprobs": ("logprobs", "invalid_logprob"),
    "sharp_logprobs": ("logprobs", "wrong_logprob.generated"),
    "logprobs_raise": ("logprobs", "request_failed"),
    "ban_skips_runs": ("sampling", "ignored_setting.ban"),
    "bias_skips_runs": ("sampling", "ignored_setting.logit_bias ignored_setting.penalty"),
    "penalty_skips_runs": ("sampling", "ignored_setting.penalty"),
    "stale_penalty": ("sampling", "ignored_setting.penalty"),
    "min_p_skips_runs": ("sampling", "ignored_setting.min_p"),
    "top_p_skips_runs": ("sampling", "ignored_setting.top_p"),
    "top_k_skips_runs": ("sampling", "ignored_setting.top_k"),
    "samples_greedily": ("sampling", "wrong_distribution.too_greedy"),
    "wrong_on_a_hit": ("state", "wrong_token.cache_hit wrong_token.after_request wrong_token.after_cancel"),
    "wrong_on_later_turns": ("state", "wrong_token.later_turn"),
    "wrong_after_longer": ("state", "wrong_token.cache_hit wrong_token.after_request wrong_token.after_cancel"),
    "wrong_after_cancel": ("state", "wrong_token.after_cancel"),
    "collapses_on_a_hit": ("state", "acceptance_collapse.repeated"),
    "loses_reuse": ("state", "lost_cache_reuse"),
}
# What else a fault turns red, when all checks run. `None` stands for a result that is inconclusive for the same cause.
NOT_DRAFTED = dict.fromkeys(("identity", "logprobs", "sampling", "state"))
ALSO_RED = {
    "never_drafts": NOT_DRAFTED,
    "stops_drafting": NOT_DRAFTED,
    # NaN logits get past a logit_bias of -100 too, which wrong tokens alone would not explain.
    "nan_logits": {
        "logprobs": None,
        "sampling": {"wrong_token.alone", "ignored_setting.ban"},
        "state": {"wrong_token.alone"},
    },
    # Sampling repeats its prompts, so its requests without a seed get the garbage too.
    "wrong_on_a_hit": {"sampling": {"wrong_token.sampled"}},
    "collapses_on_a_hit": {"drafting": {"acceptance_collapse.repeated", "acceptance_collapse.under_load"}},
}
HARMLESS = {
    "good": "",
    "lookup": "",
    "quirks": "counts_past_the_limit finer_cache remembers",
    "cautious": "plain_with_top_k plain_with_logprobs refuses_min_p",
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


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    cases = {name: (faults, CHECKS) for name, faults in HARMLESS.items()} | alone(FAULTS)
    cases["refuses_logprobs"] = "refuses_logprobs", ["logprobs"]
    cases["rambling_lookup"] = "stutters", ["drafting"]
    cases["tiring_lookup"] = "stutters stops_drafting", ["drafting"]
    cases["garbage_at_k_five"] = "garbage_at_k_five", ["identity"]
    text = matrix(cases).replace('k = 3\nenv.FAULT = "garbage_at_k_five', 'k = [4, 5]\nenv.FAULT = "garbage_at_k_five')
    return Lab(tmp_path_factory.mktemp("decoding")).run(matrix=text)


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_turns_its_check_red(run, name):
    check, wanted = FAULTS[name]
    result = run.result(name, check)
    assert (result["verdict"], codes(result)) == ("fail", wanted.split()), result["summary"]


@pytest.mark.parametrize("name", HARMLESS)
def test_what_is_harmless_stays_green(run, name):
    assert run.outcomes(name) == dict.fromkeys(CHECKS, "pass")
    assert all(
        result["figures"]["accepted"] > 0 and result["figures"]["smallest_fault"] for result in run.results(name)
    )
    assert len(run.warnings(name)) == (name == "cautious")


@pytest.fixture(scope="module")
def all_checks_on(tmp_path_factory):
    cases = {name: (name, CHECKS) for name in (*FAULTS, "loses_the_tail")}
    return Lab(tmp_path_factory.mktemp("all-checks")).run(matrix=matrix(cases))


@pytest.mark.slow
@pytest.mark.parametrize("name", [*FAULTS, "loses_the_tail"])
def test_one_cause_turns_one_check_red_or_is_named_by_the_others(all_checks_on, name):
    check = FAULTS[name][0] if name in FAULTS else "identity"
    others = {result["check"]: result for result in all_checks_on.results(name) if result["verdict"] != "pass"}
    assert others.pop(check)["verdict"] == "fail"
    causes = {
        other: {each.get("caused_by") or each["code"] for each in result["findings"]} or None
        for other, result in others.items()
    }
    assert causes == ALSO_RED.get(name, {})
    for result in (each for each in others.values() if not each["findings"]):
        cause = "tokens differ" if name == "nan_logits" else "drafted nothing"
        assert (result["verdict"], cause in result["summary"]) == ("inconclusive", True)


def test_corruption_at_one_k_fails_that_k_alone(run):
    assert [result["verdict"] for result in run.results("garbage_at_k_five")] == ["pass", "fail"]


def test_a_look_up_is_judged_on_a_model_that_keeps_to_no_cycle(run):
    healthy, tiring = (run.result(f"{name}_lookup", "drafting") for name in ("rambling", "tiring"))
    assert (healthy["verdict"], "left out: k and long prompts" in healthy["summary"]) == ("pass", True)
    assert (tiring["verdict"], tiring["figures"]["faults"]) == ("fail", "faded")


def test_what_an_engine_declines_to_speculate_on_is_said(run):
    assert "turns speculation off for requests that ask" in run.result("cautious", "logprobs")["summary"]
    assert "drafted nothing with top-k" in run.result("cautious", "sampling")["summary"]
    assert run.warnings("cautious") == ["refused.min_p"]
    assert run.result("refuses_logprobs", "logprobs")["verdict"] == "unsupported"


def test_a_failure_gives_the_request(run):
    assert "prompt length-4 (4 tokens), sent alone" in run.result("garbage_at_k_plus_one", "identity")["details"]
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
    assert {"ignored_setting.ban", "wrong_distribution.too_greedy", "wrong_token.cache_hit"} <= set(
        run.warnings("good")
    )
    assert "ignored_setting.logit_bias" in codes(run.result("worse", "sampling"))
    assert run.result("worse", "state")["figures"]["faults"] == "later_turn"


def test_faults_that_need_prompt_logprobs_or_counted_steps(lab):
    faults = {
        "shifted_prompt_logprobs": ("logprobs", "wrong_logprob.prompt"),
        "drops_logprobs": ("logprobs", "missing_logprobs"),
        "k_too_large": ("drafting", "wrong_k"),
        "stale_penalty": ("sampling", "ignored_setting.penalty"),
        "loses_reuse": ("state", "lost_cache_reuse"),
    }
    text = matrix({"good": ("counts_past_the_limit", CHECKS)} | alone(faults), engine="context = 512")
    run = lab.run(matrix=text.replace('"llamacpp"', '"vllm"').replace('"toy.gguf"', f'"{lab.folder}"'))
    assert run.outcomes("good") == dict.fromkeys(CHECKS, "pass")
    assert {name: (check, *codes(run.result(name, check))) for name, (check, _) in faults.items()} == faults


def test_wrong_tokens_are_told_once_though_they_fail_another_check(lab):
    run = lab.run(matrix=matrix({"bad": ("nan_logits", ["identity", "state"])}))
    causes = {each["caused_by"] for each in run.result("bad", "state")["findings"]}
    assert (run.status, causes) == (1, {"wrong_token.alone"})
    assert "state: [" not in run.output.partition("= specconform =")[2]


def test_a_chaotic_baseline_computes_the_place_of_a_rare_wrong_token_again(lab):
    run = lab.run(matrix=matrix({"bad": ("garbage_late", ["identity"])}, env="TOY_NOISE = 1"))
    scores = json.loads((run.folder / "servers/toy-m-baseline/identity.json").read_text())["evidence"]
    (rechecks,) = (output["rechecks"] for output in scores["outputs"] if output["rechecks"])
    assert (list(rechecks), len(rechecks["80"]) > 1) == (["80"], True)


@pytest.mark.slow
def test_jumps_in_the_noise_fail_no_check_and_hide_no_fault(lab):
    checks, faults = (
        ("identity", "logprobs", "sampling", "state"),
        "garbage_at_k_plus_one wrong_on_later_turns top_k_skips_runs",
    )
    text = matrix(
        {"good": ("", checks), "bad": (faults, checks)}, env="TOY_NOISE = 0.1, TOY_JUMPS = 0.01", workloads=BUNDLED
    )
    run = lab.run(matrix=text.replace('"quick"', '"standard"'))
    assert run.outcomes("good") == dict.fromkeys(checks, "pass")
    for check, code in map(FAULTS.get, faults.split()):
        assert code in codes(run.result("bad", check))


@pytest.mark.slow
def test_the_standard_profile_judges_more_tokens_and_sees_slighter_faults(lab):
    slight = "temperature_skips_runs", "trusts_drafts"
    cases = {"good": ("", ["identity", "sampling"])} | {name: (name, ["sampling"]) for name in slight}
    run = lab.run(matrix=matrix(cases, workloads=BUNDLED, env="").replace('"quick"', '"standard"'))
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
