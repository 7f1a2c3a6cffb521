"""`memory` under pressure, on a server whose KV cache holds 1,200 tokens."""

import json

import pytest
from harness import Lab, codes
from paged import faults, paged_matrix

ENV = "POOL = 1200, TOY_ACCEPT = 1, TOY_STEP = 0.004, COMPANY = 2"
FAULTS = {
    "dies_when_full": "crash",
    "ends_when_preempted": "lost_text.under_load",
    "collapses_when_long_together": "acceptance_collapse.long_prompts_together",
    "collapses_past_a_chunk": "acceptance_collapse.chunk_edge",
    "collapses_for_good_when_full": "acceptance_collapse.kv_pressure",
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("pressure"))
    drafts = {"good": "", "roomy": 'POOL = 0, FAULT = "collapses_for_good_when_long_together"'} | faults(*FAULTS)
    return lab.run(matrix=paged_matrix(lab.folder, drafts, env=ENV, checks=["memory"]))


def test_a_healthy_server_is_driven_into_preemption_and_passes(run):
    result = run.result("good", "memory")
    figures = result["figures"]
    assert (result["verdict"], result.get("left_out")) == ("pass", None)
    assert figures["pressure_loads"] == "chunk_edge together beside_decoding preempting afterwards"
    assert figures["pressure_preemptions"] > 0
    assert figures["pressure_tokens"] > figures["kv_tokens"] == 1200


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_that_needs_pressure_is_found_though_the_ladder_is_safe(run, name):
    result = run.result(name, "memory")
    assert (result["verdict"], codes(result)[0]) == ("fail", FAULTS[name])
    assert result["figures"]["highest_safe_concurrency"] == 4


def test_a_drafter_that_a_load_ends_for_good_is_found_without_a_full_cache(run):
    assert codes(run.result("roomy", "memory")) == ["acceptance_collapse.under_load"]


@pytest.mark.slow
def test_a_crash_that_the_baseline_has_too_warns_and_is_not_new_to_a_run_without_pressure(lab):
    def matrix(*tables):
        env = f'{ENV}, ENGINE_FAULT = "dies_when_full"'
        return paged_matrix(lab.folder, {"good": ""}, *tables, env=env, checks=["memory"])

    run = lab.run(matrix=matrix())
    assert (run.status, codes(run.result("good", "memory"), "both")) == (0, ["crash"])
    bounded = lab.run(matrix=matrix("[checks.memory]\nmax_fill_tokens = 1000"), out="bounded")
    (gap,) = bounded.result("good", "memory")["left_out"]
    assert "max_fill_tokens" in gap
    stored = bounded.folder / "servers/toy-m-good-k3/memory.json"
    recording = json.loads(stored.read_text())
    del recording["evidence"]["pressure"]  # as release 0.1.0 recorded it
    stored.write_text(json.dumps(recording))
    assert lab.run("--against", "bounded", matrix=matrix(), out="later").status == 0


@pytest.mark.slow
def test_wrong_tokens_after_a_preemption_fail_identity(lab):
    drafts = {"good": ""} | faults("wrong_when_preempted")
    run = lab.run(matrix=paged_matrix(lab.folder, drafts, env=ENV, checks=["identity", "memory"]))
    assert run.outcomes("good") == {"identity": "pass", "memory": "pass"}
    assert codes(run.result("wrong_when_preempted", "identity")) == ["wrong_token.preemption"]
