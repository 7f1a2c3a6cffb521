"""The gate's own steps, in order, from a first run to a refused upgrade."""

import json
import signal
import sys
from xml.etree import ElementTree

import pytest
from actions import GATE, GitHub
from browser import open_html
from evidence import STORED
from harness import ROOT, only, read_until, toy_matrix

pytestmark = pytest.mark.extended

OTHER_MODEL = '[models.n]\npath = "toy.gguf"'
APPROVED = "specconform-runs:approved"


def toy_github(lab, *tables):
    github = GitHub(lab)
    (github.source / "toy.gguf").touch()
    matrix = toy_matrix(*tables, checks=["acceptance"], drafts={"good": 'env.TOY_ACCEPT = "${IMAGE}"'})
    (github.source / "specconform.toml").write_text(matrix)
    return github


def succeeded(outcome):
    return [job for job, result in outcome.results.items() if result == "success"]


def test_a_green_run_is_approved_and_a_red_one_is_only_published(lab):
    github = toy_github(lab)
    first = github.trigger(image="0.9")
    assert succeeded(first) == ["plan", "run", "verdict", "store", "pages"]
    assert "Nothing was compared with an approved run" in first.text("job-summary")
    approved = github.git("-C", github.remote, "rev-parse", APPROVED)

    # Still far above its floor, so only the comparison can object.
    second = github.trigger(image="0.6")
    assert succeeded(second) == ["plan", "store", "pages"]
    assert github.git("-C", github.remote, "rev-parse", APPROVED) == approved
    for words in "specconform: FAIL", "accept length down", "added TOY_ACCEPT=0.6", "| Approved | Now |":
        assert words in second.text("job-summary")
    junit = ElementTree.fromstring(second.text("artifacts/specconform-run/junit.xml"))
    assert junit.find("testsuite").get("failures") == "1"

    with open_html(github.site / "index.html") as visit:
        page, home = visit.page, visit.page.url
        page.get_by_test_id("tree-leaf").filter(has_text="acceptance").click()
        page.get_by_test_id("test-result-tab-history").click()
        page.get_by_test_id("test-result-history-item").get_by_test_id("tree-leaf-status-passed").wait_for()
        page.goto(home)
        page.get_by_test_id("tree-leaf").filter(has_text="regression").click()
        page.get_by_test_id("test-result-description-frame").content_frame.get_by_text(
            "Approved", exact=True
        ).wait_for()
        page.goto(f"{home.partition('#')[0]}#/metrics")
        trend = page.get_by_role("row").filter(has_text="accept length").first.inner_text()
        assert any(word.startswith(("-", "\N{MINUS SIGN}")) and word[1:2].isdigit() for word in trend.split()), trend
    assert (visit.requests, visit.errors) == ([], [])


def test_a_pull_request_hears_of_a_lost_shard_and_approves_nothing(lab):
    github = toy_github(lab, OTHER_MODEL)
    outcome = github.trigger("pull_request", "refs/pull/7/merge", image="0.9", lost="toy-n")
    assert succeeded(outcome) == ["plan", "comment"]
    assert outcome.text("comments").startswith("pr comment 7 --repo acme/serving")
    assert "the shard toy-n is missing" in outcome.text("comments")
    assert github.git("-C", github.remote, "branch") == ""


@pytest.mark.parametrize(
    ("event", "head"),
    [("pull_request", "stranger/serving"), ("pull_request_target", "acme/serving"), ("workflow_run", "")],
)
def test_a_fork_reaches_no_runner_and_gets_a_red_check(lab, event, head):
    outcome = toy_github(lab).trigger(event, head=head)
    assert (outcome.results["run"], outcome.results["verdict"], succeeded(outcome)) == ("skipped", "failure", [])


def test_cancelling_the_step_stops_its_server(lab):
    (step,) = [step for step in GATE["jobs"]["run"]["steps"] if "--shard" in step.get("run", "")]
    (lab.folder / "venv").symlink_to(sys.prefix)
    env = {"RUNNER_TEMP": str(lab.folder), "MATRIX": "specconform.toml", "SHARD": "toy-m"}
    matrix = toy_matrix(env="TOY_STEP = 1", checks=["acceptance"])
    process = lab.start(step["run"] + "\n:", command=["bash", "-ec"], out=None, env=env, matrix=matrix)
    read_until(process, "toy-m-good-k3: acceptance")
    process.send_signal(signal.SIGTERM)  # a runner signals the step's shell alone
    assert lab.finish(process).status == 2
    assert json.loads((lab.folder / "shards/toy-m/verdict.json").read_text())["finished"] is False


@pytest.mark.slow
@pytest.mark.engine
def test_the_gate_installs_from_a_git_url_and_passes_the_real_server(lab):
    github = GitHub(lab, package=f"git+{ROOT.as_uri()}")
    matrix = (STORED / "upgrade/matrix.toml").read_text() + only("identity", "acceptance")
    (github.source / "specconform.toml").write_text(matrix)
    assert succeeded(github.trigger()) == ["plan", "run", "verdict", "store", "pages"]
    assert json.loads(github.git("-C", github.remote, "show", f"{APPROVED}/verdict.json"))["verdict"] == "pass"
