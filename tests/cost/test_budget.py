"""Runs with --budget."""

import json

import pytest
from harness import SPECCONFORM, TOY, toy_matrix

CHECKS = ("identity", "acceptance", "memory")


def test_a_budget_that_a_soak_alone_exceeds_is_refused_before_any_boot(lab):
    run = lab.run("--budget=5m", matrix=toy_matrix("[checks.soak]\nseconds = 600"))
    assert (run.status, run.verdict["verdict"], run.verdict["boots"]) == (4, "error", 0)
    assert "--budget 5 min" in run.verdict["summary"]


@pytest.mark.extended
def test_a_budgeted_run_judges_every_check_and_serves_as_any_other(lab):
    lab.env["FAKE_GPUS"] = "1"  # on a GPU, the quick profile has more than the smallest samples
    text = toy_matrix(
        "[checks.memory]\nconcurrency = 2", device="gpu", command=TOY, checks=CHECKS, env='TOY_STEP = "0.001"'
    )
    whole = lab.run("--budget=10h", matrix=text, out="whole")
    assert (whole.status, whole.server("toy-m-good-k3")["shares"]) == (0, {})
    assert whole.server("toy-m-baseline")["planned"]["identity"]["requests"] > 0

    refused = lab.run("--budget=1s", "--against=whole", out="refused")
    assert (refused.status, refused.verdict["boots"]) == (4, 0)

    cut = lab.run("--budget=3s", "-k", "identity or acceptance", out="cut")
    assert cut.outcomes() == {"identity": "pass", "acceptance": "pass"}
    assert cut.server("toy-m-good-k3")["shares"].keys() == {"identity", "acceptance"}
    assert prompts(cut) < prompts(whole)
    assert len({run.result("good", "identity")["figures"]["smallest_fault"] for run in (cut, whole)}) == 2

    resumed = lab.run("--resume=cut", "-k", "", "--against=whole", out="cut")
    assert (resumed.status, resumed.outcomes().keys()) == (0, {*CHECKS, "regression"})
    assert resumed.server("toy-m-good-k3")["shares"].keys() == {"identity", "acceptance"}
    merged = lab.run("cut", "--against=whole", command=(*SPECCONFORM, "merge"), out="merged")
    assert (merged.status, merged.outcomes()) == (0, resumed.outcomes())
    assert lab.run("--replay=whole", "--against=cut", out="replayed").status == 0


def prompts(run):
    return json.loads((run.folder / "servers/toy-m-good-k3/identity.json").read_text())["evidence"]["prompts"].keys()
