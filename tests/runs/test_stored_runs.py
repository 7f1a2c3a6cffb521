"""Runs that were recorded on a real GPU, judged again by today's checks."""

import json

import pytest
from browser import open_html
from evidence import unpack
from harness import SPECCONFORM

# These verdicts were written by a cold_start that did not allow for the number of steps, and an identity that did not
# allow for the tail of the noise.
REFITTED = {
    "cold_start": ("ratio", "ratio_interval", "smallest_fault"),
    "identity": ("tolerance", "wrong_tokens", "flips_allowed", "smallest_fault"),
}


@pytest.fixture
def replay(lab):
    return lambda name: lab.run(f"--replay={unpack(name, lab.folder)}")


@pytest.mark.parametrize(
    ("name", "failures"),
    [
        ("llamacpp-healthy", []),
        ("llamacpp-synthetic", [("llamacpp-f16-wrong-k4", "identity"), ("llamacpp-f16-rejected-k4", "acceptance")]),
        ("llamacpp-watchdog", [("llamacpp-f16-draft-k4", "memory")]),
        ("llamacpp-standard", [("llamacpp-f16-q4weights-k4", "identity")]),
        ("vllm-identity", [("c-bf16-planted-wrong-k4", "identity")]),
        ("vllm-standard", []),
        ("vllm-untrained-head", [("vllm-bf16-untrained-k4", "acceptance")]),
    ],
)
def test_a_stored_run_gets_the_results_that_it_had(lab, replay, name, failures):
    run = replay(name)
    assert [(r["case"], r["check"]) for r in run.results() if r["verdict"] not in ("pass", "skipped")] == failures
    recorded = json.loads((lab.folder / name / "verdict.json").read_text())
    assert run.verdict["verdict"] == recorded["verdict"]
    for now, then in zip(run.verdict["results"], recorded["results"], strict=True):
        refitted = REFITTED.get(then["check"], ())
        assert now["figures"].items() >= {n: v for n, v in then["figures"].items() if n not in refitted}.items()


@pytest.mark.parametrize("name", ["llamacpp-whole", "vllm-whole"])
def test_a_whole_run_of_format_1_opens_with_every_verdict_and_can_be_compared_with(lab, name):
    stored = unpack(name, lab.folder)
    run = lab.run(f"--replay={stored}", f"--against={stored}")
    assert all(result["findings"] for result in run.verdict["results"] if result["verdict"] == "fail")
    now = [result for result in run.verdict["results"] if result["check"] != "regression"]
    then = json.loads((stored / "verdict.json").read_text())["results"]
    assert len({result["check"] for result in then}) == 12
    assert [(r["case"], r["check"], r["verdict"]) for r in now] == [(r["case"], r["check"], r["verdict"]) for r in then]
    assert {result["verdict"] for result in run.results(check="regression")} == {"pass"}


def test_an_interrupted_run_shows_its_cold_first_request_and_passes_no_identity(replay):
    run = replay("vllm-interrupted")
    cold = run.result("draft", "cold_start")["figures"]
    assert cold["first_request_tokens_per_s"] < cold["warm_tokens_per_s"] / 4
    assert (run.status, {result["verdict"] for result in run.results(check="identity")}) == (1, {"error"})


@pytest.mark.extended
def test_the_report_opens_in_a_browser_with_its_failure_plots_and_logs(lab, replay):
    run = replay("llamacpp-synthetic")
    assert lab.run("run", command=(*SPECCONFORM, "report"), out=None).status == 0
    with open_html(run.folder / "report.html") as visit:
        page = visit.page
        home = page.url
        leaves = page.get_by_test_id("tree-leaf")
        leaves.first.wait_for()
        for words in ("llamacpp", "wrong, k = 4", "NVIDIA H100"):
            assert words in page.inner_text("body")
        leaves.filter(has_text="identity").first.click()
        page.locator("#app").get_by_text("wrong tokens in 14 of 16 outputs").first.wait_for()
        attachments = page.get_by_test_id("test-result-attachment").all_inner_texts()
        for name in ("metrics", "limits", "hardware", "speculative server: version", "baseline: boot-1.log"):
            assert any(name in attachment for attachment in attachments)
        for check in ("cold_start", "acceptance", "memory"):
            page.goto(home)
            leaves.filter(has_text=check).first.click()
            plot = page.get_by_test_id("test-result-description-frame").content_frame.locator("img")
            assert plot.evaluate("image => image.decode().then(() => image.naturalWidth)") == 840
    assert (visit.requests, visit.errors) == ([], [])
