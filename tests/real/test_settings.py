"""Each fault of a setting, planted by a proxy in front of the real llama-server, turns `sampling` red."""

import pytest
from harness import ONE_WORKLOAD, Lab, codes, only

pytestmark = [pytest.mark.engine, pytest.mark.slow]

FAULTS = {
    "drops_penalty": "ignored_setting.repetition_penalty",
    "penalizes_first_token": "ignored_setting.repetition_penalty",
    "drops_budget": "ignored_setting.thinking_budget",
    "drops_seed": "ignored_setting.seed",
    "fixed_seed": "repeated_sample.no_seed",
    "rejects_when_sampled": "acceptance_collapse.sampled",
    "garbage_under_one": "wrong_token.sampled",
}


@pytest.fixture(scope="module")
def run(tmp_path_factory, real_matrix):
    drafts = (f'drafts.{name} = {{ method = "ngram", k = 4, env.FAULT = "{name}" }}\n' for name in ("none", *FAULTS))
    text = real_matrix(f"{ONE_WORKLOAD}\n{''.join(drafts)}{only('sampling')}", proxied=True)
    return Lab(tmp_path_factory.mktemp("settings")).run(matrix=text)


def test_the_healthy_server_passes_every_setting_that_it_has(run):
    result = run.result("none", "sampling")
    assert (result["verdict"], result["figures"]["compared_settings"], run.warnings("none")) == ("pass", 10, [])


@pytest.mark.parametrize("name", FAULTS)
def test_the_fault_is_found_under_one_code(run, name):
    result = run.result(name, "sampling")
    assert (result["verdict"], codes(result)) == ("fail", [FAULTS[name]]), result["summary"]
