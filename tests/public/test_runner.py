import json
import shutil
import sys
from types import SimpleNamespace

import pytest
from filelock import FileLock
from harness import Finished, codes, fault, toy_matrix

import specconform

MATRIX = toy_matrix(drafts={"a": "", "b": "", "bad": fault("wrong_tokens")}, checks=["identity", "acceptance"])
# Each step of one script is looked at by a test of its own.
SCRIPT = """
import json, pathlib, shutil, sys
from specconform import Runner, SpecconformError

seen, matrix = {}, pathlib.Path("specconform.toml")

def refused(call):
    try:
        call()
    except SpecconformError:
        return True
    return False

def keep(name, verdict):
    shutil.copytree("run", name)
    seen[name] = verdict.model_dump()

runner = Runner(matrix, "run")
runner.record(["toy-m-a-k3"], ["identity"])
keep("one", runner.judge())
keep("stored", Runner(matrix, "run", resume=True).judge())
seen["compared"] = Runner(matrix, "stored", against="one", resume=True).judge().model_dump()
runner.record(["toy-m-b-k3"], ["identity"])
matrix.write_text(matrix.read_text().replace("k = 3", "k = [3, 2]", 1))
runner.record(["toy-m-a-k2"], ["identity"])
keep("added", runner.judge())
runner.record(["toy-m-bad-k3"], ["identity"])
keep("wrong", runner.judge())

runner = Runner(matrix, "served")
for baseline in False, True:
    with runner.serve("toy-m-a-k2", baseline=baseline) as server:
        reply = server.client.chat.completions.create(model=server.model, messages=[])
        seen[server.case] = reply.choices[0].message.content
        seen["nested"] = refused(runner.serve("toy-m-a-k3").__enter__), refused(runner.judge)
seen["only served"] = runner.judge().verdict
seen["pytest"] = "pytest" in sys.modules
pathlib.Path("seen.json").write_text(json.dumps(seen))
"""
CARELESS = """
import filelock, pathlib, psutil
from specconform import Runner

def assert_nothing_is_held():
    assert not [child for child in psutil.Process().children(recursive=True) if "--port" in child.cmdline()]
    locks = [*pathlib.Path("locks").iterdir(), "run/.lock"]
    assert len(locks) > 1
    for path in locks:
        with filelock.FileLock(path, timeout=0):
            pass

runner = Runner("specconform.toml", "run")
runner.record(["toy-m-a-k3"], ["acceptance"])
assert_nothing_is_held()
try:
    with runner.serve("toy-m-a-k3"):
        raise ZeroDivisionError
finally:
    assert_nothing_is_held()
"""


def script(lab, source):
    (lab.folder / "script.py").write_text(source)
    return lab.run(matrix=MATRIX, command=(sys.executable, "script.py"), out=None)


def boots(folder):
    files = folder.glob("servers/*/server.json")
    return {path.parent.name.removeprefix("toy-m-"): len(json.loads(path.read_text())["boots"]) for path in files}


def outcomes(verdict):
    return {result["case"].removeprefix("toy-m-"): result["verdict"] for result in verdict["results"]}


@pytest.fixture(scope="module")
def seen(shared_lab):
    assert script(shared_lab, SCRIPT).status == 0
    return json.loads((shared_lab.folder / "seen.json").read_text())


def test_it_records_and_judges_with_no_pytest(shared_lab, seen):
    assert (seen["one"]["verdict"], seen["one"]["boots"], outcomes(seen["one"])) == ("pass", 2, {"a-k3": "pass"})
    assert Finished(0, "", shared_lab.folder / "one").verdict["verdict"] == "pass"
    assert not seen["pytest"]


def test_judging_a_stored_run_boots_nothing(shared_lab, seen):
    assert (seen["stored"]["replayed"], seen["stored"]["results"]) == (True, seen["one"]["results"])
    assert boots(shared_lab.folder / "stored") == {"a-k3": 1, "baseline": 1}


def test_it_compares_with_an_approved_run(seen):
    gated = [result for result in seen["compared"]["results"] if result["level"] == "gate"]
    assert {result["check"]: result["verdict"] for result in gated} == {"identity": "pass", "regression": "pass"}


def test_an_added_case_or_k_reuses_the_baseline(shared_lab, seen):
    """A smaller k: a larger one sends one more short prompt, which the baseline has not seen."""
    assert outcomes(seen["added"]) == {"a-k3": "pass", "a-k2": "pass", "b-k3": "pass"}
    assert boots(shared_lab.folder / "added") == {"a-k3": 1, "a-k2": 1, "b-k3": 1, "baseline": 1}


def test_an_added_case_with_other_outputs_is_scored_anew_and_is_red(shared_lab, seen):
    assert outcomes(seen["wrong"]) == {"a-k3": "pass", "a-k2": "pass", "b-k3": "pass", "bad-k3": "fail"}
    assert codes(seen["wrong"]["results"][-1])[0].startswith("wrong_token")
    assert boots(shared_lab.folder / "wrong") == {"a-k3": 1, "a-k2": 1, "b-k3": 1, "bad-k3": 1, "baseline": 2}


@pytest.mark.parametrize(("case", "status", "baseline_boots"), [("a-k2", 0, 1), ("bad-k3", 1, 2)])
def test_a_resume_adds_a_case_in_the_same_way(shared_lab, seen, case, status, baseline_boots):
    run = shared_lab.run("--resume=one", "-k", f"identity and {case}", out=f"resumed-{case}")
    assert (run.status, outcomes(run.verdict)) == (status, {"a-k3": "pass", case: "fail" if status else "pass"})
    assert boots(run.folder) == {"a-k3": 1, case: 1, "baseline": baseline_boots}


def with_own_test(shared_lab, name):
    path = shutil.copytree(shared_lab.folder / "wrong", shared_lab.folder / name) / "selection.json"
    stored = json.loads(path.read_text())
    path.write_text(json.dumps({"tests": stored["tests"][:1], "own_tests": ["test_mine.py::test_it"]}))
    return path.parent


def test_judging_never_passes_an_unfinished_run_with_tests_of_your_own(shared_lab, seen):
    (folder := with_own_test(shared_lab, "unfinished")).joinpath("verdict.json").unlink()
    runner = specconform.Runner(shared_lab.matrix, folder, resume=True)
    assert [(each.verdict, outcomes(each.model_dump())) for each in (runner.judge(), runner.judge())] == [
        ("error", {"a-k3": "pass"})
    ] * 2


def test_it_names_a_test_that_only_the_approved_run_had(shared_lab, seen):
    approved = with_own_test(shared_lab, "approved")
    lacking = shutil.copytree(shared_lab.folder / "added", shared_lab.folder / "lacking")
    for folder, named in (lacking, True), (with_own_test(shared_lab, "having"), False):
        verdict = specconform.Runner(shared_lab.matrix, folder, against=approved, resume=True).judge()
        assert ("test_mine.py::test_it" in verdict.summary) == named


def test_it_serves_each_arm_one_at_a_time_and_that_proves_nothing(seen):
    assert (seen["toy-m-a-k2"], seen["toy-m-baseline"]) == ("k is 2", "k is 0")
    assert (seen["nested"], seen["only served"]) == ([True, True], "error")


@pytest.mark.parametrize(
    "call",
    [
        lambda runner: runner.record(cases=["toy-m-a-k9"]),
        lambda runner: runner.record(checks=["identiy"]),
        lambda runner: runner.serve("toy-m-a-k9").__enter__(),
        lambda runner: runner.judge(),
    ],
    ids=["case", "check", "serve", "nothing-recorded"],
)
def test_a_wrong_call_is_refused_before_the_folder_is_touched(lab, call):
    lab.matrix.write_text(MATRIX)
    with pytest.raises(specconform.SpecconformError):
        call(specconform.Runner(lab.matrix, lab.folder / "run"))
    assert not (lab.folder / "run").exists()


def test_it_does_not_judge_what_another_run_has_written_meanwhile(lab):
    lab.matrix.write_text(MATRIX)
    (other := lab.folder / "other.toml").write_text(MATRIX)
    ours, theirs = (specconform.Runner(path, lab.folder / "run") for path in (lab.matrix, other))
    ours.record(cases=[])
    theirs.record(cases=[])
    with pytest.raises(specconform.SpecconformError):
        ours.judge()
    with FileLock(lab.folder / "run/.lock", timeout=0):
        pass


def test_judging_after_an_interrupted_recording_boots_nothing(lab, monkeypatch):
    def interrupt(text):
        if "toy-m-good-k3: booting" in text:
            raise KeyboardInterrupt

    lab.matrix.write_text(toy_matrix('[models.n]\npath = "toy.gguf"'))
    monkeypatch.setenv("SPECCONFORM_LOCKS", lab.env["SPECCONFORM_LOCKS"])
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", SimpleNamespace(write=interrupt))
        runner = specconform.Runner(lab.matrix, lab.folder / "run")
    with pytest.raises(KeyboardInterrupt):
        runner.record(checks=["identity"])
    verdict = runner.judge()
    assert (verdict.boots, [result.verdict for result in verdict.results]) == (0, ["error", "error"])


def test_a_script_that_raises_and_never_judges_leaves_nothing_behind_and_no_green(lab):
    run = script(lab, CARELESS)
    assert (run.status, run.output.splitlines()[-1]) == (1, "ZeroDivisionError")
    assert Finished(0, "", lab.folder / "run").verdict["verdict"] == "error"
    assert not [process for process in lab.leftovers() if "--port" in process.cmdline()]
