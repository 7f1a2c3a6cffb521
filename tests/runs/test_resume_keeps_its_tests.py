"""A resume or a replay never drops the approved run, the user's own tests or a part of the selection."""

import json
import shutil

import pytest
from harness import Lab, toy_matrix

from specconform._base.errors import InputError
from specconform._evidence.folder import RunFolder
from specconform._evidence.run import Invocation
from specconform._runner.resume import recall

pytestmark = pytest.mark.extended

MATRIX = toy_matrix('[models.n]\npath = "toy.gguf"', checks=("acceptance", "drafting"))
OWN_TESTS = """
import os

def test_reply(live):
    assert "MENDED" in os.environ

def test_left_out(live):
    assert False
"""


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A part of one shard, which is red for its comparison and for a test of the user's."""
    lab = Lab(tmp_path_factory.mktemp("resumes"))
    (lab.folder / "test_mine.py").write_text(OWN_TESTS)
    part = "--shard=toy-m", "-k", "acceptance or test_reply"
    assert lab.run(*part, matrix=MATRIX, out="approved", env={"TOY_ACCEPT": "0.95"}).status == 0
    run = lab.run(*part, "test_mine.py", "--against=approved", env={"TOY_ACCEPT": "0.5"})
    assert run.outcomes() == {"acceptance": "pass", "regression": "fail", "live": "fail"}
    return lab


@pytest.fixture
def stored(made, lab):
    return shutil.copytree(made.folder / "run", lab.folder / "run")


def edit(file, drop=(), **fields):
    data = json.loads(file.read_text()) | fields
    file.write_text(json.dumps({key: value for key, value in data.items() if key not in drop}))


def as_released(folder):
    edit(folder / "run.json", drop=["invocation"])
    edit(folder / "selection.json", drop=["own_tests", "missing", "partial", "complete"])


def test_a_bare_resume_from_another_folder_judges_the_same_tests(made, lab, stored):
    before = json.loads((stored / "verdict.json").read_text())
    assert lab.run("--resume=run", "mistyped.py", "-k", "not (").status == 4
    run = lab.run("--resume=run", "-n", "1", env={"MENDED": "1"})
    assert (run.status, run.verdict["selection"]) == (1, before["selection"])
    assert [result["verdict"] for result in run.results()] == ["pass", "fail", "pass"]


def test_another_selection_adds_tests_and_drops_none(made, lab, stored):
    run = lab.run("--resume=run", "--shard=toy-n", "-k", "acceptance", "--against=" + str(made.folder / "run"))
    assert [(result["case"][:5], result["check"]) for result in run.results()] == [
        *(("toy-m", check) for check in ("acceptance", "regression", "live")),
        *(("toy-n", check) for check in ("acceptance", "regression")),
    ]
    assert (run.status, run.verdict["selection"].get("shard")) == (1, None)


def test_a_replay_keeps_the_red_of_a_comparison(lab, stored):
    results = json.loads((stored / "verdict.json").read_text())["results"]
    edit(stored / "verdict.json", results=[result | {"findings": []} for result in results])  # as 0.1.0 stored them
    run = lab.run("--replay=run", out="again")
    assert run.outcomes() == {"acceptance": "pass", "regression": "fail", "live": "fail"}
    assert [each["code"] for result in run.results() for each in result["findings"]] == ["drop.acceptance", "user_test"]


def test_a_released_run_needs_its_options_again_and_the_very_tests_that_it_had(made, lab, stored):
    as_released(stored)
    edit(stored / "verdict.json", selection={})  # as if it had been killed: only selection.json shows what it was
    assert lab.run("--resume=run").status == 4
    (lab.folder / "test_other.py").write_text("def test_other(live):\n    pass\n")
    run = lab.run("--resume=run", "test_other.py", f"--against={made.folder / 'run'}")
    assert (run.status, run.verdict["verdict"], run.verdict["selection"]["cases"]) == (1, "error", ["toy-m-good-k3"])
    assert run.outcomes() == {"acceptance": "pass", "regression": "pass", "live": "pass"}
    assert RunFolder(stored).stored_selection().missing == ("test_reply",)


@pytest.mark.parametrize(
    ("stale", "given"),
    [
        ({"against": None}, {"against": "elsewhere"}),
        ({"against": "/no/such/run"}, {"against": "elsewhere"}),
        ({"approved_run": "another day"}, {"against": "elsewhere"}),
        ({"test_paths": []}, {"test_paths": ("moved.py",)}),
        ({"test_paths": ["/no/such/test.py::test_reply"]}, {"test_paths": ("moved.py",)}),
    ],
)
def test_what_cannot_be_found_again_must_be_given_again(stored, stale, given):
    folder = RunFolder(stored)
    edit(stored / "run.json", invocation=folder.manifest().invocation.model_dump() | stale)
    with pytest.raises(InputError):
        recall(folder, Invocation(), select_all=False)
    assert recall(folder, Invocation(**given), select_all=False).invocation.model_dump().items() >= given.items()


def test_an_empty_keyword_lifts_the_stored_one(stored):
    resumed = recall(RunFolder(stored), Invocation(), select_all=True)
    assert (resumed.invocation.keyword, resumed.invocation.shard, resumed.adds_tests) == ("", "toy-m", True)


def test_a_test_without_a_server_stays_red_until_it_passes_and_an_idle_resume_says_replayed(lab):
    (lab.folder / "test_plain.py").write_text("import os\ndef test_it():\n    assert 'MENDED' in os.environ\n")
    first = lab.run("test_plain.py", matrix=toy_matrix(checks=["acceptance"]))
    assert (first.status, first.verdict["replayed"]) == (1, False)
    assert lab.run("--replay=run", out="again").status == 1
    assert lab.run("--resume=run", "-k", "acceptance").status == 1
    run = lab.run("--resume=run", env={"MENDED": "1"})
    assert (run.status, run.verdict["boots"], run.verdict["replayed"]) == (0, 0, True)
    assert run.verdict["selection"]["partial"] is False
