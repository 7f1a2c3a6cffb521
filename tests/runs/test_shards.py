import json
import shutil
from pathlib import Path

import pytest
from harness import SPECCONFORM, Lab, fault, toy_matrix

from specconform._base.errors import InputError
from specconform._evidence.folder import RunFolder
from specconform._runner.shards import join

MERGE = (*SPECCONFORM, "merge")
# One group's name begins with the other's.
MATRIX = toy_matrix(
    '[models.m2]\npath = "toy.gguf"',
    drafts={"good": "", "bad": f'{fault("wrong_tokens")}\nmodels = ["m2"]'},
    checks=("identity", "acceptance"),
)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """The first group as a shard, and the second split by case."""
    lab = Lab(tmp_path_factory.mktemp("shards"))
    first = lab.run("--shard=toy-m", matrix=MATRIX, out="first")
    assert (first.status, first.verdict["selection"]["cases"]) == (0, ["toy-m-good-k3"])
    for name in "good", "bad":
        lab.run("--shard=toy-m2", "-k", f"{name}-k3", out=name)
    return lab


@pytest.fixture
def shards(made, lab):
    return [shutil.copytree(made.folder / name, lab.folder / name) for name in ("first", "good", "bad")]


def edit(file, **fields):
    file.write_text(json.dumps(json.loads(file.read_text()) | fields))


@pytest.mark.extended
def test_merged_shards_give_the_results_of_one_run(made, shards):
    assert made.run("plan", "--github", command=SPECCONFORM, out=None).output == '{"shard": ["toy-m", "toy-m2"]}\n'
    whole, merged = made.run(out="whole"), made.run(*map(str, shards), command=MERGE, out="merged")
    for key in "verdict", "summary", "selection", "results":
        assert merged.verdict[key] == whole.verdict[key]
    assert (merged.status, merged.verdict["selection"]["partial"]) == (1, False)
    assert merged.server("toy-m2-bad-k3")["baseline"] == "toy-m2-baseline-2"


def test_a_missing_or_unfinished_shard_is_red_and_stays_so(lab, shards):
    edit(shards[1] / "verdict.json", finished=False, summary="the run was interrupted")
    merged = lab.run("first", "good", "never-uploaded", command=MERGE)
    causes = {result["case"]: result["summary"] for result in merged.results() if result["verdict"] != "pass"}
    assert causes == {
        "toy-m2-good-k3": "the shard good did not finish: the run was interrupted",
        "toy-m2-bad-k3": "the shard toy-m2 is missing",
    }
    assert (merged.status, lab.run("--replay=run", out="again").verdict["verdict"]) == (1, "error")


def test_a_shard_keeps_its_hardware_and_the_results_of_the_users_own_tests(lab, shards):
    own = {"case": "toy-m-good-k3", "check": "live", "verdict": "fail", "level": "gate", "summary": "test_paris"}
    edit(shards[0] / "verdict.json", results=[own])
    edit(shards[1] / "run.json", hardware={"cpu": "another", "cores": 1, "memory": 1})
    merged = lab.run(*map(str, shards), "--against=good", command=MERGE)
    assert merged.result("", "live")["verdict"] == "fail"
    assert [merged.server(f"toy-{m}-good-k3")["hardware"]["cpu"] == "another" for m in ("m", "m2")] == [False, True]
    assert [result["verdict"] for result in merged.results(check="regression")] == ["skipped", "pass", "fail"]


def test_shards_that_do_not_belong_together_are_refused(lab, shards):
    with pytest.raises(InputError, match="both have toy-m-good-k3"):
        joined(lab, shards[0], Path(shutil.copytree(shards[0], lab.folder / "twin")))
    red = {"case": "toy-m-good-k3", "check": "regression", "verdict": "fail", "level": "gate", "summary": ""}
    edit(shards[0] / "verdict.json", results=[red])
    with pytest.raises(InputError, match="give the merge --against too"):
        joined(lab, *shards)
    manifest = shards[2] / "run.json"
    edit(manifest, matrix=json.loads(manifest.read_text())["matrix"] | {"seed": 1})
    refused = lab.run("good", "bad", command=MERGE)
    assert (refused.status, refused.verdict["verdict"]) == (4, "error")
    assert "different matrices: they differ in seed" in refused.output


def joined(lab, *paths):
    shutil.rmtree(lab.folder / "joined", ignore_errors=True)
    join(paths, folder := RunFolder(lab.folder / "joined"), compared=False)
    return folder


def test_shards_of_two_versions_are_refused_and_so_is_a_run_that_was_merged_from_them(lab, shards):
    merged = joined(lab, *shards[:2])
    for folder in shards[0], merged.path:
        for server in folder.glob("servers/toy-m-*/server.json"):
            edit(server, settings={"version": "older", "context": 512})
    assert lab.run("--replay=joined", "-k", "good").verdict["verdict"] == "error"
    with pytest.raises(InputError, match="version older"):
        joined(lab, *shards)


def test_shards_must_hold_their_cases_to_the_same_checks(lab, shards):
    for shard in map(RunFolder, shards):
        shard.write_selection([test for test in shard.selection() if test.check != "identity"])
        if shard.path != shards[-1]:
            with pytest.raises(InputError, match="different selections"):
                joined(lab, *shards)
    assert "identity" not in {test.check for test in joined(lab, *shards).selection()}


def test_shards_that_differ_in_the_users_own_tests_make_a_partial_run(lab, shards):
    assert not joined(lab, *shards).stored_selection().partial
    edit(shards[0] / "selection.json", own_tests=["test_mine.py::test_paris[toy-m-good-k3]"])
    assert joined(lab, *shards).stored_selection().partial


def test_a_shard_is_named_exactly(lab):
    run = lab.run("--shard=toy", matrix=MATRIX)
    assert (run.status, "there is no shard 'toy'; did you mean 'toy-m'?" in run.output) == (4, True)
