import json
import shutil

from harness import read_until, toy_matrix, wait_for

CHECKS = ("-k", "identity or acceptance")


def test_a_replay_needs_no_engine_and_takes_other_limits(lab):
    first = lab.run(*CHECKS, matrix=toy_matrix(env="TOY_NOISE = 0.1"))
    (lab.folder / "toy.gguf").unlink()
    lab.matrix.unlink()
    same = lab.run("--replay=run", out="same")
    assert (same.status, same.verdict["boots"], same.verdict["replayed"]) == (0, 0, True)
    assert same.results() == first.results()
    stricter = toy_matrix('[checks]\nidentity.mode = "exact"\nacceptance.min_length = 3.9', command=["${NOT_SET}"])
    other = lab.run("--replay=same", "--matrix=specconform.toml", matrix=stricter, out="other")
    assert other.outcomes() == {"identity": "fail", "acceptance": "fail"}


def test_a_killed_run_resumes_without_booting_what_it_had_finished(lab):
    drafts = {"a": "", "b": "env.TOY_STEP = 0.02"}
    process = lab.start(*CHECKS, matrix=toy_matrix(drafts=drafts))
    read_until(process, "toy-m-b-k3: identity")
    process.kill()
    lab.finish(process)
    wait_for(lambda: not lab.leftovers())
    replayed = lab.run("--replay=run", out="replayed")
    assert (replayed.status, replayed.verdict["verdict"]) == (1, "error")

    changed = lab.run("--resume=run", *CHECKS, matrix=toy_matrix(drafts=drafts, engine="context = 512"), out="changed")
    assert changed.status == 4
    assert "engines: cannot resume" in changed.output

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
