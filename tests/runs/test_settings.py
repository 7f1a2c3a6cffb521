"""Each setting that a decoder gets wrong turns `sampling` red under its own code, and noise does not."""

import sys

import pytest
from harness import FAKES, Lab, codes, toy_matrix

SERVER = (sys.executable, str(FAKES / "decoder_server.py"))
FAULTS = {
    "repetition_skips_runs": "ignored_setting.repetition_penalty",
    "phrase_skips_runs": "ignored_setting.banned_phrase",
    "min_tokens_skips_runs": "ignored_setting.min_tokens",
    "budget_skips_runs": "ignored_setting.thinking_budget",
    "one_choice": "ignored_setting.n",
    "ignores_seed": "ignored_setting.seed",
}
# Each of these would hide another in the same server.
ALONE = {
    "min_tokens_counts_steps": "ignored_setting.min_tokens",
    "fixed_seed": "repeated_sample.no_seed",
    "greedy_by_default": "repeated_sample.defaults",
    "hot_by_default": "wrong_distribution.defaults",
    "refuses_defaults": "request_failed",
    "garbage_under_one": "wrong_token.sampled",
    "hot_under_one": "wrong_token.sampled",
    "rejects_when_sampled": "acceptance_collapse.sampled",
    "plain_when_sampled": "acceptance_collapse.sampled",
}


def matrix(faults, env="TOY_NOISE = 0.1", **options):
    """`identity` measures the noise, on the first draft alone."""
    drafts = {name: f'env.FAULT = "{each}"' for name, each in faults.items()}
    off = (f'[cases."*-{name}-k*"]\nchecks.identity.level = "off"' for name in list(faults)[1:])
    return toy_matrix(*off, drafts=drafts, command=SERVER, env=env, checks=("identity", "sampling"), **options)


def as_vllm(text, lab):
    """The toy's other dialect has every setting, and scores a reply in one request."""
    return text.replace('"llamacpp"', '"vllm"').replace('"toy.gguf"', f'"{lab.folder}"')


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    cases = {"good": "", "bad": " ".join(FAULTS)}
    cases |= {name: name for name in (*ALONE, "refuses_n")}
    lab = Lab(tmp_path_factory.mktemp("settings"))
    return lab.run(matrix=as_vllm(matrix(cases, engine="context = 512"), lab))


def test_a_healthy_server_is_held_to_every_row(run):
    result = run.result("good", "sampling")
    assert (result["verdict"], result["figures"]["compared_settings"], run.warnings("good")) == ("pass", 11, [])


def test_each_ignored_setting_has_its_own_code(run):
    assert codes(run.result("bad", "sampling")) == list(FAULTS.values())


@pytest.mark.parametrize("name", ALONE)
def test_a_fault_has_one_code(run, name):
    result = run.result(name, "sampling")
    assert (result["verdict"], codes(result)) == ("fail", [ALONE[name]]), result["summary"]


def test_a_refused_setting_warns_once(run):
    assert (run.result("refuses_n", "sampling")["verdict"], run.warnings("refuses_n")) == ("pass", ["refused.n"])


def test_what_the_baseline_cannot_do_either_is_left_out(lab):
    env = 'ENGINE_FAULT = "refuses_n ignores_seed ignores_budget greedy_by_default"'
    cases = {"good": "", "bad": "penalty_by_default"}
    run = lab.run(matrix=matrix(cases, env=env))
    good = run.result("good", "sampling")
    # llama.cpp has neither banned phrases nor a minimum length.
    assert (good["verdict"], good["figures"]["compared_settings"], run.warnings()) == ("pass", 4, [])
    assert codes(run.result("bad", "sampling")) == ["ignored_setting.defaults"]


@pytest.mark.slow
@pytest.mark.parametrize("noise", ["TOY_NOISE = 0.15, TOY_JUMPS = 0.02", "TOY_NOISE = 1"])
def test_noise_fails_no_setting_and_hides_no_fault(lab, noise):
    cases = {"good": "", "bad": " ".join([*FAULTS, "garbage_under_one"])}
    text = matrix(cases, env=noise, engine="context = 2048").replace('"quick"', '"standard"')
    run = lab.run(matrix=as_vllm(text, lab))
    assert run.result("good", "sampling")["verdict"] == "pass"
    assert set(codes(run.result("bad", "sampling"))) == {*FAULTS.values(), "wrong_token.sampled"}
