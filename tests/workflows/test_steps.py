"""Single steps of the gate, with made-up runs and runners."""

import sys
from pathlib import Path

import pytest
from actions import GATE, GitHub

BRANCH = "specconform-runs"


def step(job, name):
    (found,) = [each for each in GATE["jobs"][job]["steps"] if each.get("name") == name]
    return found


@pytest.fixture
def github(lab):
    return GitHub(lab)


def run_step(github, found, home, **context):
    for name in "work", "temp":
        (home / name).mkdir(parents=True, exist_ok=True)
    return github._shell(found, context, home, home)


def keep(github, number, result, *, history="{}\n", before_push=":"):
    run = (home := github.lab.folder / f"job-{number}") / "work" / "run"
    (run / "servers").mkdir(parents=True)
    for name in "run.json", "selection.json", "verdict.json", "servers/identity.json", "servers/boot-1.log":
        (run / name).write_text(str(number))
    (run / "history.jsonl").write_text(history)
    found = step("store", "Commit them")
    script = found["run"].replace("git -C store push", f"{before_push}; git -C store push")
    needs, inputs = {"verdict": {"result": result}}, {"name": "specconform"}
    return run_step(github, found | {"run": script}, home, needs=needs, inputs=inputs)["outcome"]


def stored(github, *args):
    return github.git("-C", github.remote, *args).split()


def test_the_branch_is_one_commit_that_keeps_the_last_passing_run_without_its_logs(github):
    for number, result in enumerate(["failure", "success", "success", "failure", "failure"]):
        assert keep(github, number, result) == "success"
    assert stored(github, "rev-list", "--count", BRANCH) == ["1"]
    assert stored(github, "show", f"{BRANCH}:approved/run.json") == ["2"]
    assert stored(github, "ls-tree", "--name-only", f"{BRANCH}:approved/servers") == ["identity.json"]


def test_history_keeps_the_newest_runs_that_fit(github):
    keep(github, 0, "success", history="".join(f"{number} {'x' * 6_000_000}\n" for number in range(5)))
    history = github.lab.folder / "job-0/work/store/history.jsonl"
    assert [line[0] for line in history.read_text().splitlines()] == ["2", "3", "4"]
    assert stored(github, "cat-file", "-s", f"{BRANCH}:history.jsonl") == [str(history.stat().st_size)]


def test_a_red_run_cannot_overwrite_an_approval_that_came_meanwhile(github):
    keep(github, 0, "success")
    (older,) = stored(github, "rev-parse", BRANCH)
    keep(github, 1, "success")
    (newer,) = stored(github, "rev-parse", BRANCH)
    stored(github, "branch", "--force", BRANCH, older)
    assert (
        keep(github, 2, "failure", before_push=f"git -C {github.remote} branch --force {BRANCH} {newer}") == "failure"
    )
    assert stored(github, "show", f"{BRANCH}:approved/run.json") == ["1"]


@pytest.mark.parametrize(
    ("system", "given", "expected"),
    [
        ("ubuntu", "", ("success", {})),
        ("rhel", "", ("success", {"found": "python3.12"})),
        ("ubuntu", sys.executable, ("success", {"found": sys.executable})),
        ("rhel", "python3", ("failure", {})),
    ],
)
def test_only_ubuntu_gets_its_python_from_setup_python(github, tmp_path, system, given, expected):
    (release := tmp_path / "os-release").write_text(f"ID={system}\n")
    for name in "python3", "python3.14", "python3.13":
        (github.programs / name).symlink_to("/bin/false")
    (github.programs / "python3.12").symlink_to(Path(sys.executable).resolve())
    found = step("run", "Find a Python")
    found = found | {"run": found["run"].replace("/etc/os-release", str(release))}
    done = run_step(github, found, tmp_path / "job", inputs={"python": given})
    assert (done["outcome"], done["outputs"]) == expected
