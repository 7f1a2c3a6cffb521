"""Real vLLM with MTP on a hybrid model, from stored runs."""

import json
import tomllib

import pytest
from evidence import STORED, unpack
from harness import SPECCONFORM, codes


def reds(run):
    return {r["check"]: codes(r) for r in run.results() if r["verdict"] != "pass" and not r.get("known_issue")}


def suggested(lab, run):
    return lab.run("suggest", "--known-issues", str(run), command=SPECCONFORM, out=None).output


def test_it_is_red_then_green_with_the_suggested_entries_then_red_with_prefix_caching(lab):
    runs = unpack("hybrid/runs", lab.folder)
    red = lab.run(f"--replay={runs / 'plain'}", out="red")
    assert (red.status, reds(red)) == (
        1,
        {
            "identity": ["wrong_token.short_prompt"],
            "stopping": ["wrong_text.several_stop_strings", "extra_ids.stop_string"],
            "logprobs": ["wrong_logprob.prompt"],
            "structured": ["invalid_json.after_reasoning"],
            "sampling": ["request_failed"],  # the recording client's fault: see stored/README.md
        },
    )
    lab.matrix.write_text((STORED / "hybrid/matrix.toml").read_text() + suggested(lab, "red"))
    green = lab.run(f"--replay={runs / 'plain'}", "--matrix=specconform.toml", out="green")
    assert (green.status, reds(green), "broad_known_issue" in green.warnings()) == (0, {}, False)
    cached = lab.run(f"--replay={runs / 'cached'}", "--matrix=specconform.toml", "--against=green", out="cached")
    assert (cached.status, reds(cached)["regression"]) == (1, ["new_finding"])
    assert [(f["code"], "known_issue" in f) for f in cached.result("mtp", "identity")["findings"]] == [
        *(("wrong_token.batched", False), ("wrong_token.short_prompt", True))
    ]


def test_the_bug_is_found_through_the_noise_of_fp8_beside_one_of_the_baselines_own(lab):
    run = lab.run(f"--replay={unpack('vllm-hybrid-fp8', lab.folder)}")
    assert reds(run) == {"identity": ["wrong_token.short_prompt"], "logprobs": ["wrong_logprob.prompt"]}
    assert codes(run.result("mtp", "identity"), "both") == ["wrong_token.short_prompt"]


@pytest.mark.parametrize(("version", "in_state"), [("0.23", {"state": ["wrong_token.speculated_block"]}), ("0.26", {})])
def test_state_reuses_blocks_that_speculation_wrote(lab, version, in_state):
    run = lab.run(f"--replay={unpack(f'hybrid/blocks-{version}', lab.folder)}")
    assert reds(run) == {"identity": ["wrong_token.batched", "wrong_token.short_prompt"]} | in_state
    assert run.result("mtp", "state")["figures"]["speculated_blocks_reused"] == 8


def test_mtp_pays_on_a_large_target_and_is_advised_once_the_short_prompt_bug_is_excused(lab):
    stored = unpack("vllm-wide", lab.folder)
    before = lab.run(f"--replay={stored}")
    manifest = json.loads((stored / "run.json").read_text())
    manifest["matrix"] |= tomllib.loads(suggested(lab, "run"))
    (stored / "run.json").write_text(json.dumps(manifest))
    after = lab.run(f"--replay={stored}", out="after")
    for metrics in (result["figures"] for result in after.results(check="speedup")):
        assert metrics["speedup_interval"][0] > 1 and metrics["break_even_length"] < metrics["accept_length"]
    assert [(run.status, "use mtp-k3" in run.output) for run in (before, after)] == [(1, False), (0, True)]
