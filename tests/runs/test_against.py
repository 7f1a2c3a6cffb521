"""A run against an approved one, and the limits that a good run suggests."""

import json
import shlex
import shutil
import tomllib

import pytest
from harness import SPECCONFORM, TOY, Lab, toy_matrix

from specconform._cli.suggest import limits_for

CHECKS = ("identity", "acceptance")
DRAFTS = {"a": "env.TOY_ACCEPT = 0.9", "b": ""}


@pytest.fixture(scope="module")
def approved(tmp_path_factory):
    run = Lab(tmp_path_factory.mktemp("approved")).run(matrix=toy_matrix(drafts=DRAFTS, checks=CHECKS))
    assert (run.status, run.verdict["selection"]["partial"], run.results(check="regression")) == (0, False, [])
    return run.folder


@pytest.mark.extended
def test_a_drop_above_every_floor_and_a_lost_case_are_red_until_accepted(lab, approved):
    drafts = {"a": "env.TOY_ACCEPT = 0.6", "new": ""}
    run = lab.run(f"--against={approved}", "-n", "2", matrix=toy_matrix(drafts=drafts, checks=CHECKS))
    assert (run.status, run.verdict["summary"], run.verdict["boots"]) == (1, "regression failed in 2 cases", 3)
    dropped, new, lost = run.results(check="regression")
    assert dropped["summary"].startswith("acceptance on code: accept length down")
    assert dropped["changes"] == ["environment: removed TOY_ACCEPT=0.9, added TOY_ACCEPT=0.6"]
    assert (new["verdict"], lost["case"], lost["verdict"]) == ("skipped", "toy-m-b-k3", "fail")

    command = shlex.split(dropped["details"].rpartition("Repeat it with: ")[2])
    repeated = lab.run("--replay=run", *command[command.index("run") + 1 :], out="repeated")
    assert repeated.results() == run.results("a")

    setting = dropped["details"].partition("put ")[2].partition(" under")[0]
    matrix = toy_matrix(f"[checks.regression]\n{setting}", drafts=drafts, checks=CHECKS)
    accepted = lab.run("--replay=run", "--matrix=specconform.toml", f"--against={approved}", matrix=matrix, out="ok")
    assert (accepted.status, accepted.verdict["summary"]) == (0, "2 cases passed, with 2 warnings")


@pytest.mark.extended
def test_a_speedup_that_fell_is_timed_on_a_second_boot_which_decides(lab):
    # The speculative server's steps take four times as long on as many boots as there are files named slow*.
    script = (
        'case "$*" in *draft*) for f in slow*; do rm "$f" && export TOY_STEP=0.08 && break; done ;; esac; exec "$@"'
    )
    command = ("env", "-C", str(lab.folder), "sh", "-c", script, "sh", *TOY)
    matrix = toy_matrix("[checks.speedup]\nmin_ratio = 0.1", command=command, env="TOY_STEP = 0.02", checks=["speedup"])
    assert lab.run(matrix=matrix, out="approved").status == 0
    for slow_boots, verdict in (1, "pass"), (2, "fail"):
        for number in range(slow_boots):
            (lab.folder / f"slow{number}").touch()
        run = lab.run("--against=approved")
        assert (run.verdict["boots"], run.outcomes()) == (3, {"speedup": "pass", "regression": verdict})


def test_a_selection_is_compared_as_far_as_it_goes(lab, approved):
    run = lab.run(f"--replay={approved}", f"--against={approved}", "-k", "identity and a-k3")
    assert (run.status, run.outcomes()) == (0, {"identity": "pass", "regression": "pass"})
    assert "toy-m-a-k3: no worse in 1 test" in run.output


def test_a_bad_approved_run_is_refused_before_any_boot(lab, approved):
    lab.matrix.write_text(toy_matrix())
    for name in "killed", "thin":
        shutil.copytree(approved, lab.folder / name)
    verdict = lab.folder / "killed/verdict.json"
    verdict.write_text(json.dumps(json.loads(verdict.read_text()) | {"finished": False}))
    (lab.folder / "thin/servers/toy-m-b-k3/acceptance.json").unlink()
    for name, cause in ("absent", "is not a run folder"), ("killed", "did not finish"), ("thin", "lacks the accept"):
        run = lab.run(f"--against={name}")
        assert (run.status, run.verdict["boots"], cause in run.verdict["summary"]) == (4, 0, True)
        assert "specconform: ERROR" in (run.folder / "summary.md").read_text()
    own = lab.run("--against=thin", out="thin")
    assert (own.status, own.verdict["verdict"], "would replace" in own.output) == (4, "pass", True)


def test_suggested_limits_pass_their_own_run_and_fail_a_worse_one(lab):
    options = {"checks": ("acceptance", "memory"), "drafts": {"a": 'env.TOY_ACCEPT = "${ACCEPT}"'}}
    assert lab.run(matrix=toy_matrix(**options), env={"ACCEPT": "0.95"}).status == 0
    limits = lab.run("suggest", "run", command=SPECCONFORM, out=None).output
    assert "memory.max_peak" in limits
    same = lab.run("--replay=run", "--matrix=specconform.toml", matrix=toy_matrix(limits, **options), out="same")
    assert same.status == 0
    assert lab.run("-k", "acceptance", env={"ACCEPT": "0.5"}, out="worse").outcomes() == {"acceptance": "fail"}
    refused = lab.run("suggest", "worse", command=SPECCONFORM, out=None)
    assert (refused.status, "limits come from a green run" in refused.output) == (4, True)


def test_no_suggestion_loosens_a_floor_or_gates_a_load_that_only_warned(approved, tmp_path):
    def speed(workload, concurrency, low, verdict="pass"):
        load = {"case": "c", "check": "speedup", "workload": workload, "concurrency": concurrency}
        metrics = {"speedup_interval": [low, low + 0.1], "min_ratio": 1.0}
        return load | {"verdict": verdict, "level": "warn", "summary": "", "figures": metrics}

    results = [speed("code", 1, 3), speed("code", 8, 2), speed("tools", 1, 1.05)]
    results += [speed("chat", 1, 2), speed("chat", 32, 0.8, "fail")]
    shutil.copy(approved / "run.json", tmp_path)
    (tmp_path / "verdict.json").write_text(json.dumps({"verdict": "pass", "summary": "", "results": results}))
    assert tomllib.loads(limits_for(tmp_path)) == {
        "cases": {"c": {"checks": {"speedup": {"min_ratio": {"code": 1.8}}}}}
    }
