"""Runs that release 0.1.0 recorded on real vLLM with hybrid, MoE and FP8 models."""

import tarfile

import pytest
from harness import ROOT, SPECCONFORM, codes

ARCHIVE = ROOT.parent / "shared" / "real-runs" / "runs.tar.xz"
STOP_BUGS = ["wrong_text.several_stop_strings", "extra_ids.stop_string"]

pytestmark = pytest.mark.skipif(not ARCHIVE.exists(), reason="needs the runs in ../shared/real-runs")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("real"), filter="data")
    return folder


def reds(run):
    return {result["check"]: codes(result) for result in run.results() if result["verdict"] not in ("pass", "skipped")}


@pytest.mark.parametrize("name", ["moe-0.26", "dense-fp8-0.26"])
def test_heavy_tails_pass(lab, runs, name):
    run = lab.run(f"--replay={runs / name}")
    assert (run.status, run.outcomes()) == (0, dict.fromkeys(("identity", "logprobs", "state"), "pass"))


def test_one_excused_bug_does_not_hide_what_prefix_caching_corrupts(lab, runs):
    plain, cached = runs / "hybrid-mtp-0.23", runs / "hybrid-mtp-cached-0.23"
    assert reds(lab.run(f"--replay={plain}", "-k", "identity")) == {"identity": ["wrong_token.short_prompt"]}
    narrow = lab.run("suggest", "--known-issues", "run", command=SPECCONFORM, out=None).output
    broad = '[[known_issues]]\ncase = "*"\ncheck = "identity"\nreason = "any"'
    for issues in narrow, broad:
        lab.matrix.write_text((cached / "matrix.toml").read_text() + issues)
        run = lab.run(f"--replay={cached}", "--matrix=specconform.toml", "--against=run", "-k", "identity", out="new")
        assert (run.status, reds(run)["regression"]) == (1, ["new_finding"])
        assert [(f["code"], f["count"]) for f in run.result("mtp", "identity")["findings"]] == [
            *(("wrong_token.batched", 8), ("wrong_token.short_prompt", 1))
        ]


def test_corrupt_outputs_explain_three_more_reds_and_the_baseline_has_a_bug_of_its_own(lab, runs):
    run = lab.run(f"--replay={runs / 'hybrid-ngram-0.26'}")
    assert reds(run).keys() == {"identity", "stopping", "state", "logprobs", "sampling"}
    following = [r["check"] for r in run.results() if r["findings"] and all("caused_by" in f for f in r["findings"])]
    assert following == ["logprobs", "sampling", "state"]
    identity = run.result("ngram", "identity")
    assert (sum(f["count"] for f in identity["findings"]), codes(identity, "both")) == (
        43,
        ["wrong_token.short_prompt"],
    )


def test_false_prompt_logprobs_are_the_only_regression_of_0_26(lab, runs):
    run = lab.run(f"--replay={runs / 'dense-0.26'}", f"--against={runs / 'dense-0.23'}")
    assert reds(run) == {"stopping": STOP_BUGS, "logprobs": ["wrong_logprob.prompt"], "regression": ["new_finding"]}
    rows = run.result("draft", "regression")["compared"]
    assert [row["figure"] for row in rows if row["status"] == "fail"] == ["wrong_logprob.prompt"]
