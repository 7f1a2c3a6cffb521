import pytest
from harness import TOY, codes, toy_matrix

WORKLOADS = """
[workloads]
chat.enabled = false
reasoning.enabled = false
tools.enabled = false
code = { rate = [8, 16], seconds = 0.5, output_tokens = 4, turns = 2 }
"""


def matrix(drafts, ttft_ms=5000):
    tables = WORKLOADS, f"[checks.goodput]\nttft_ms = {ttft_ms}\ntpot_ms = 100"
    return toy_matrix(*tables, drafts=drafts, command=TOY, workloads="", checks=["goodput"])


@pytest.mark.extended
def test_a_draft_that_misses_the_limits_is_red_after_a_second_boot(lab):
    run = lab.run(matrix=matrix({"good": "", "slow": "env = { TOY_STEP = 0.15, TOY_ACCEPT = 0 }"}))
    good, slow = run.result("good", "goodput"), run.result("slow", "goodput")
    assert (good["verdict"], good["workload"], good["figures"]["rates"]) == ("pass", "code", [8, 16])
    assert good["figures"]["requests_by_rate"] == [16, 16]
    assert (codes(slow), slow["figures"]["first_boot_ratio"]) == (["no_goodput"], 0)
    assert (run.status, run.verdict["boots"]) == (1, 4)
    assert "goodput, requests/s" in (run.folder / "summary.md").read_text()


@pytest.mark.slow
def test_it_is_compared_with_the_approved_run_and_a_replay_takes_other_limits(lab):
    assert lab.run(matrix=matrix({"d": "env.TOY_STEP = 0.002"}), out="approved").status == 0
    same = lab.run("--against", "approved", out="same")
    rows = [row for row in same.result("d", "regression")["compared"] if row["figure"] == "goodput"]
    assert (same.status, [row["status"] for row in rows]) == (0, ["same"])
    tight = matrix({"d": "env.TOY_STEP = 0.002"}, ttft_ms=0.1)
    strict = lab.run("--replay", "approved", "--matrix", str(lab.matrix), matrix=tight, out="strict")
    assert codes(strict.result("d", "goodput")) == ["no_goodput"]
