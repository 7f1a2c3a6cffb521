"""The workflows, and the caller in the docs, under the linters' own eyes."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from actions import GATE, expand
from harness import ROOT

from specconform._downloads import conda


@pytest.fixture(scope="module", params=["actionlint", "zizmor"])
def lint(request):
    if request.param == "actionlint":
        command = [conda.install("actionlint ==1.7.12", print) / "bin" / "actionlint"]
        command += ["-ignore", 'unexpected key "queue" for "concurrency"']  # which is newer than this release
    else:
        command = [Path(sys.executable).with_name("zizmor"), "--offline", "--strict-collection"]

    def lint(folder):
        # actionlint holds a caller's inputs against a local workflow; zizmor wants to see it pinned.
        gate = (
            "./.github/workflows/gate.yml"
            if request.param == "actionlint"
            else f"a/b/.github/workflows/gate.yml@{'0' * 40}"
        )
        for page in "upgrades", "kubernetes":
            (folder / f".github/workflows/{page}.yml").write_text(re.sub(r"uses: \S+", f"uses: {gate}", caller(page)))
        files = sorted(folder.glob(".github/workflows/*.yml"))
        return subprocess.run([*command, *files], cwd=folder, capture_output=True, text=True)

    return lint


@pytest.fixture
def repository(tmp_path):
    shutil.copytree(ROOT / ".github", tmp_path / ".github")
    (tmp_path / ".git").mkdir()
    return tmp_path


def caller(page="upgrades"):
    (found,) = re.findall(r"```yaml\n(name: .*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL)
    return found


def test_the_workflows_and_the_documented_caller_are_clean(lint, repository):
    done = lint(repository)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_title_in_a_shell_step_would_be_noticed(lint, repository):
    workflow = repository / ".github/workflows/ci.yml"
    workflow.write_text(workflow.read_text().replace("make lint", "echo ${{ github.event.pull_request.title }}"))
    done = lint(repository)
    assert (done.returncode > 0, "pull_request.title" in done.stdout) == (True, True)


def test_the_caller_is_ten_lines_and_grants_just_what_the_jobs_ask_for():
    assert len(caller().splitlines()) <= 10
    asked = {
        f"{key}: write" for job in GATE["jobs"].values() for key, to in job["permissions"].items() if to == "write"
    }
    assert set(re.findall(r"[\w-]+: write", caller())) == asked


def test_no_job_both_writes_and_runs_the_callers_code():
    for job in GATE["jobs"].values():
        steps = str(job["steps"])
        if "write" in job["permissions"].values():
            assert (job["runs-on"], "checkout" in steps, "pip install" in steps) == ("ubuntu-latest", False, False)


@pytest.mark.parametrize(("event", "expected"), [("push", ["false", "max"]), ("pull_request", ["true", "single"])])
def test_pushes_queue_and_a_pull_request_cancels_its_earlier_run(event, expected):
    context = {"github": {"event_name": event}}
    assert [expand(GATE["concurrency"][key], context) for key in ("cancel-in-progress", "queue")] == expected


@pytest.mark.parametrize(("page", "labels"), [("upgrades", ["self-hosted", "gpu"]), ("kubernetes", ["specconform"])])
def test_a_scale_set_is_asked_for_by_its_name_alone(page, labels):
    inputs = yaml.safe_load(caller(page))["jobs"]["gate"]["with"]
    assert json.loads(expand(GATE["jobs"]["run"]["runs-on"], {"inputs": inputs})) == labels
