"""The workflows, and the caller in the docs, under the linters' own eyes."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from actions import GATE
from harness import ROOT

from specconform._downloads import conda


@pytest.fixture(scope="module", params=["actionlint", "zizmor"])
def lint(request):
    if request.param == "actionlint":
        command = [conda.install("actionlint ==1.7.12", print) / "bin" / "actionlint"]
    else:
        command = [Path(sys.executable).with_name("zizmor"), "--offline", "--strict-collection"]

    def lint(folder):
        # actionlint holds a caller's inputs against a local workflow; zizmor wants to see it pinned.
        gate = (
            "./.github/workflows/gate.yml"
            if request.param == "actionlint"
            else f"a/b/.github/workflows/gate.yml@{'0' * 40}"
        )
        (folder / ".github/workflows/caller.yml").write_text(re.sub(r"uses: \S+", f"uses: {gate}", caller()))
        files = sorted(folder.glob(".github/workflows/*.yml"))
        return subprocess.run([*command, *files], cwd=folder, capture_output=True, text=True)

    return lint


@pytest.fixture
def repository(tmp_path):
    shutil.copytree(ROOT / ".github", tmp_path / ".github")
    (tmp_path / ".git").mkdir()
    return tmp_path


def caller():
    (found,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/upgrades.md").read_text(), re.DOTALL)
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
