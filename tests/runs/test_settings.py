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
    "rejects_when_sampled": "acceptance_collapse.sampled",
}
# The faults of one server -> its codes. Those that would hide each other are apart.
SERVERS = {
    "min_tokens_counts_steps fixed_seed plain_when_sampled refuses_n": (
        "ignored_setting.min_tokens repeated_sample.no_seed acceptance_collapse.sampled"
    ),
    "greedy_by_default short_choice": "ignored_setting.n repeated_sample.defaults",
    "greedy_with_top_p": "repeated_sample.top_p",
    "hot_by_default rejects_with_top_p": "wrong_distribution.defaults acceptance_collapse.sampled",
    "garbage_under_one refuses_defaults": "request_failed wrong_token.sampled",
    " ".join(FAULTS): " ".join(FAULTS.values()),
}


def matrix(faults, noise="TOY_NOISE = 0.1", both="", **options):
    """`identity` measures the noise, on the first draft alone."""
    drafts = {name: f'env.FAULT = "{each}"' for name, each in faults.items()}
    off = (f'[cases."*-{name}-k*"]\nchecks.identity.level = "off"' for name in list(faults)[1:])
    env = f'{noise}, ENGINE_FAULT = "harks_back {both}"'
    return toy_matrix(*off, drafts=drafts, command=SERVER, env=env, checks=("identity", "sampling"), **options)


def as_vllm(text, lab):
    """The toy's other dialect has every setting, and scores a reply in one request."""
    return text.replace('"llamacpp"', '"vllm"').replace('"toy.gguf"', f'"{lab.folder}"')


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    cases = {"good": ""} | {faults.split()[0]: faults for faults in SERVERS}
    lab = Lab(tmp_path_factory.mktemp("settings"))
    return lab.run(matrix=as_vllm(matrix(cases, engine="context = 512"), lab))


def test_a_healthy_server_is_held_to_every_row(run):
    result = run.result("good", "sampling")
    assert (result["verdict"], result["figures"]["compared_settings"], run.warnings("good")) == ("pass", 12, [])


@pytest.mark.parametrize("faults", SERVERS)
def test_each_fault_has_one_code(run, faults):
    result = run.result(faults.split()[0], "sampling")
    assert (result["verdict"], codes(result)) == ("fail", SERVERS[faults].split()), result["summary"]


def test_a_refused_setting_warns_once(run):
    assert run.warnings("min_tokens_counts_steps") == ["refused.n"]


@pytest.mark.extended
def test_what_the_baseline_cannot_do_either_is_left_out(lab):
    both = "refuses_n ignores_seed ignores_budget greedy_by_default"
    cases = {"good": "", "bad": "penalty_by_default"}
    run = lab.run(matrix=matrix(cases, both=both))
    good = run.result("good", "sampling")
    # llama.cpp has neither banned phrases nor a minimum length.
    assert (good["verdict"], good["figures"]["compared_settings"], run.warnings()) == ("pass", 5, [])
    assert codes(run.result("bad", "sampling")) == ["ignored_setting.defaults"]


@pytest.mark.slow
@pytest.mark.parametrize("noise", ["TOY_NOISE = 0.15, TOY_JUMPS = 0.02", "TOY_NOISE = 1"])
def test_noise_fails_no_setting_and_hides_no_fault(lab, noise):
    cases = {"good": "", "bad": " ".join([*FAULTS, "garbage_under_one"])}
    text = matrix(cases, noise, engine="context = 2048").replace('"quick"', '"standard"')
    run = lab.run(matrix=as_vllm(text, lab))
    assert run.result("good", "sampling")["verdict"] == "pass"
    assert set(codes(run.result("bad", "sampling"))) == {*FAULTS.values(), "wrong_token.sampled"}
