import json
import shutil

import pytest
from harness import TOY, fault, read_until, toy_matrix, wait_for

CHECKS = ("-k", "identity or acceptance")


def test_a_replay_needs_no_engine_and_takes_other_limits(lab):
    first = lab.run(*CHECKS, matrix=toy_matrix(env="TOY_NOISE = 0.1"))
    (lab.folder / "toy.gguf").unlink()
    lab.matrix.unlink()
    same = lab.run("--replay=run", out="same")
    assert (same.status, same.verdict["boots"], same.verdict["replayed"]) == (0, 0, True)
    assert same.results() == first.results()
    stricter = toy_matrix(
        '[checks]\nidentity.mode = "exact"\nacceptance.min_length = 3.9', env='TOY_NOISE = "${NOT_SET}"'
    )
    other = lab.run("--replay=same", "--matrix=specconform.toml", matrix=stricter, out="other")
    assert other.outcomes() == {"identity": "fail", "acceptance": "fail"}


def test_a_killed_run_resumes_without_booting_what_it_had_finished(lab):
    drafts = {"a": "", "b": "env.TOY_STEP = 0.02"}
    process = lab.start(*CHECKS, matrix=toy_matrix(drafts=drafts))
    read_until(process, "toy-m-b-k3: identity")
    process.kill()
    killed = lab.finish(process)
    assert (killed.verdict["verdict"], killed.verdict["finished"]) == ("error", False)
    wait_for(lambda: not lab.leftovers())
    replayed = lab.run("--replay=run", out="replayed")
    assert (replayed.status, replayed.verdict["verdict"]) == (1, "error")

    changed = lab.run("--resume=run", *CHECKS, matrix=toy_matrix(drafts=drafts, engine="context = 512"), out="changed")
    assert changed.status == 4
    assert "engines: cannot resume" in changed.output

    moved = shutil.copytree(lab.folder / "run", lab.folder / "moved") / "run.json"
    moved.write_text(json.dumps(json.loads(moved.read_text()) | {"hardware": {"cpu": "Z80", "cores": 1, "memory": 1}}))
    elsewhere = lab.run("--resume=moved", *CHECKS, matrix=toy_matrix(drafts=drafts), out="moved")
    assert (elsewhere.status, "it ran on Z80" in elsewhere.output) == (4, True)

    resumed = lab.run("--resume=run", *CHECKS, matrix=toy_matrix(drafts=drafts))
    assert (resumed.status, resumed.verdict["boots"]) == (0, 2)
    assert "toy-m-a-k3: booting" not in resumed.output

    (lab.folder / "toy.gguf").write_text("other weights")
    refused = lab.run("--resume=run", *CHECKS)
    assert (refused.verdict["verdict"], refused.verdict["boots"]) == ("error", 0)
    assert "engine or weights have changed" in refused.results()[0]["summary"]


def test_a_damaged_or_newer_run_is_refused_by_name(lab):
    run = lab.run("-k", "acceptance", matrix=toy_matrix())
    shutil.copytree(run.folder, lab.folder / "newer")
    manifest = lab.folder / "newer/run.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 2}))
    newer = lab.run("--replay=newer", out="a")
    assert newer.status == 4
    assert "run.json: has format 2" in newer.output
    (run.folder / "servers/toy-m-good-k3/acceptance.json").write_text('{"evidence": ')
    damaged = lab.run("--replay=run", out="b")
    assert (damaged.status, damaged.verdict["verdict"]) == (1, "error")
    assert "acceptance.json, line 1: is damaged" in damaged.results()[0]["summary"]


@pytest.mark.parametrize("mode", ["replay", "resume"])
def test_evidence_is_never_credited_to_another_engine_or_ladder(lab, mode):
    assert lab.run("-k", "acceptance", matrix=toy_matrix()).status == 0
    for changed in toy_matrix(command=["newer-engine"]), toy_matrix("[checks.memory]\nconcurrency = 64"):
        run = lab.run(f"--{mode}=run", "--matrix=specconform.toml", matrix=changed, out="again")
        assert (run.status, run.verdict["verdict"]) == (4, "error")
        assert f"cannot {mode} that run" in run.output


def test_a_wider_resume_has_the_baseline_score_the_new_case(lab):
    matrix = toy_matrix(drafts={"good": "", "bad": fault("wrong_tokens")})
    assert lab.run("-k", "identity and good", matrix=matrix, out=None).status == 0
    run = lab.run("--resume=reports/latest", "-k", "identity", "-n", "2", out=None)
    assert ([result["verdict"] for result in run.results()], run.verdict["boots"]) == (["pass", "fail"], 2)


def test_a_wider_resume_sends_the_workloads_that_were_left_out(lab):
    assert lab.run("-k", "acceptance and code", matrix=toy_matrix(workloads="")).status == 0
    run = lab.run("--resume=run", "-k", "acceptance")
    assert (run.status, len(run.results()), run.verdict["boots"]) == (0, 4, 1)


def test_a_resume_under_a_longer_deadline_tries_again(lab):
    slow = ("sh", "-c", 'case "$*" in *--port*) sleep 2 ;; esac; exec "$@"', "sh", *TOY)
    first = lab.run("-k", "acceptance", matrix=toy_matrix("[timeouts]\nboot = 0.001", command=slow))
    assert first.verdict["verdict"] == "fail"
    assert lab.run("--resume=run", "-k", "acceptance").verdict["boots"] == 0
    assert lab.run("--resume=run", "-k", "acceptance", matrix=toy_matrix(command=slow)).status == 0


def test_a_replay_still_says_why_a_group_could_not_start(lab):
    run = lab.run("-k", "identity", matrix=toy_matrix().replace('path = "toy.gguf"', 'path = "gone.gguf"'))
    replay = lab.run(f"--replay={run.folder}", out="again")
    assert "gone.gguf does not exist" in replay.result("good", "identity")["summary"]


def test_a_resume_refuses_an_engine_that_was_upgraded_behind_the_same_command(lab):
    run = lab.run("-k", "acceptance", matrix=toy_matrix())
    resumed = lab.run(f"--resume={run.folder}", "-k", "acceptance or identity", out=None, env={"TOY_VERSION": "newer"})
    assert resumed.status == 1
    assert "it ran on version toy, and this is newer" in resumed.output
    assert run.server("toy-m-good-k3")["settings"]["version"] == "toy"
