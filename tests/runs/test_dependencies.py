"""One pass through every dependency that a run uses. `make test-lowest` runs it on their lowest versions."""

import json
import sys

import pytest
from evidence import unpack
from harness import CORE, FAKES, SPECCONFORM, toy_matrix

pytestmark = pytest.mark.slow  # on the locked versions, other tests cover all of this

TEXT_CHECKS = ("stopping", "streaming", "structured")
WRITER = [sys.executable, str(FAKES / "toy_writer.py")]
OWN_TEST = """
def test_chat(live):
    assert live.client.chat.completions.create(model=live.model, messages=[{"role": "user", "content": "hi"}]).choices
"""


def test_the_suites_are_collected_without_a_warning(lab):
    run = lab.run("--collect-only", "-W", "error::UserWarning")
    assert (run.status, "test_identity.py" in run.output) == (0, True)


def test_a_whole_run_on_workers_is_resumed_and_merged(lab):
    (lab.folder / "test_mine.py").write_text(OWN_TEST)
    matrix = toy_matrix(env="TOY_STEP = 0.008", checks=(*CORE, "speedup"))
    run = lab.run("test_mine.py", "-n", "1", matrix=matrix)
    outcomes = run.outcomes()
    assert {outcomes[check] for check in ("identity", "acceptance", "memory", "live")} == {"pass"}
    assert "error" not in {result["verdict"] for result in run.verdict["results"]}  # a busy machine may fail the clocks
    assert lab.run("--resume=run", out="resumed").outcomes() == outcomes
    assert lab.run("run", command=(*SPECCONFORM, "merge"), out="merged").outcomes() == outcomes


def test_the_checks_that_use_the_openai_client_and_schemas_pass(lab):
    run = lab.run(matrix=toy_matrix(command=WRITER, engine="context = 512", checks=TEXT_CHECKS))
    assert (run.status, run.outcomes()) == (0, dict.fromkeys(TEXT_CHECKS, "pass"))


def test_a_real_run_is_replayed_compared_and_plotted(lab):
    stored = unpack("vllm-whole", lab.folder)
    run = lab.run(f"--replay={stored}", f"--against={stored}")
    assert "error" not in {result["verdict"] for result in run.verdict["results"]}
    assert {result["verdict"] for result in run.results(check="regression")} == {"pass"}
    results = run.folder / "allure-results"
    pages = [json.loads(path.read_text()) for path in results.glob("*-result.json")]
    plotted = {
        label["value"]
        for page in pages
        if any(attachment["type"] == "image/png" for attachment in page.get("attachments", ()))
        for label in page["labels"]
        if label["name"] == "feature"
    }
    assert plotted >= {"cold_start", "acceptance", "memory"}
    assert "data:image/png" in (results / "speed-attachment.html").read_text()
