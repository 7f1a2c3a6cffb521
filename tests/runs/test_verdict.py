"""What is booted for a selection, and when a run may be green."""

import json
import sys
from xml.etree import ElementTree

from harness import ROOT, fault, toy_matrix

PYTEST = {
    "command": (sys.executable, "-m", "pytest", str(ROOT / "suites"), "-p", "no:cacheprovider"),
    "prefix": "--spec-",
}


def test_pytest_on_the_suites_boots_each_case_once_and_the_baseline_last(lab):
    run = lab.run(
        "--junitxml=junit.xml", matrix=toy_matrix(drafts={"a": "", "b": ""}, env="TOY_STEP = 0.008"), **PYTEST
    )
    assert (run.status, run.verdict["verdict"], run.verdict["boots"]) == (0, "pass", 3)
    assert (run.verdict["format"], run.verdict["replayed"], run.verdict["selection"]["partial"]) == (1, False, False)
    steps = [line.split("] ")[1] for line in run.output.splitlines() if "] toy-m-" in line and "(" not in line]
    order = ["booting", "cold_start", "identity", "acceptance", "memory"]
    assert steps == [
        *(f"toy-m-{name}-k3: {step}" for name in "ab" for step in order),
        *(f"toy-m-baseline: {step}" for step in order if step != "acceptance"),
        "toy-m-baseline: identity.replies",
    ]
    suite = ElementTree.parse(lab.folder / "junit.xml").find("testsuite")
    assert int(suite.get("tests")) - int(suite.get("skipped")) == 8
    assert "code = bundled-code (model-written)" in run.output


def test_a_selection_runs_only_its_probes_and_needs_no_baseline_for_acceptance(lab):
    run = lab.run("-k", "acceptance", matrix=toy_matrix(), out=None)
    assert (run.status, run.verdict["boots"], run.verdict["selection"]["partial"]) == (0, 1, True)
    assert sorted(path.stem for path in run.folder.glob("servers/*/*.json")) == ["acceptance", "replies", "server"]


def test_collecting_boots_nothing_and_writes_nothing(lab):
    run = lab.run("--collect-only", "-q", matrix=toy_matrix())
    assert (run.status, run.folder.exists()) == (0, False)
    assert "test_identity.py::test_greedy_output_matches_the_baseline[toy-m-good-k3]" in run.output
    assert "regression" not in run.output


def test_without_a_gpu_the_gpu_default_is_red_and_says_why(lab):
    run = lab.run("-m", "gpu", **PYTEST)
    assert (run.status, run.verdict["verdict"], run.verdict["boots"]) == (1, "error", 0)
    assert {result["summary"][:31] for result in run.results()} == {"no GPU: the NVIDIA driver did n"}


def test_a_marker_that_selects_nothing_is_red(lab):
    run = lab.run("-m", "gpu", matrix=toy_matrix())
    assert (run.status, run.verdict["verdict"]) == (5, "error")
    assert "device = 'cpu'" in run.verdict["summary"]


def test_warnings_decide_nothing_and_prove_nothing(lab):
    matrix = toy_matrix('[checks.identity]\nlevel = "warn"', drafts={"bad": fault("wrong_tokens")})
    run = lab.run("-k", "identity or acceptance", matrix=matrix)
    assert (run.status, run.verdict["summary"]) == (0, "1 case passed, with 1 warning")
    alone = lab.run("--replay=run", "-k", "identity", out="alone")
    assert (alone.status, alone.verdict["summary"]) == (1, "no gated check ran for toy-m-bad-k3")


def test_a_check_that_is_off_sends_no_traffic(lab):
    off = "".join(f'{check}.level = "off"\n' for check in ("identity", "cold_start", "memory"))
    run = lab.run(matrix=toy_matrix(f"[checks]\n{off}"))
    assert (run.status, run.verdict["boots"]) == (0, 1)
    assert {result["verdict"] for result in run.results(level="off")} == {"skipped"}
    assert run.verdict["selection"]["partial"] is False


def test_a_known_issue_excuses_its_own_failure_and_goes_stale(lab):
    issue = '[[known_issues]]\ncase = "toy-*"\ncheck = "identity"\nreason = "upstream bug"'
    run = lab.run("-k", "identity", matrix=toy_matrix(issue, drafts={"bad": fault("lost_tail"), "good": ""}))
    assert (run.status, run.verdict["verdict"]) == (0, "pass")
    assert [(result["verdict"], result["known_issue"]) for result in run.results()] == [
        ("fail", "upstream bug"),
        ("pass", "upstream bug"),
    ]
    assert "stale toy-m-good-k3, identity" in run.output
    (lab.folder / "toy.gguf").unlink()
    broken = lab.run("-k", "identity")
    assert (broken.status, broken.verdict["verdict"], broken.verdict["boots"]) == (1, "error", 0)
    assert "models.m.path" in broken.results()[0]["summary"]


def test_no_known_issue_excuses_a_server_that_never_drafts(lab):
    issue = '[[known_issues]]\ncase = "*"\ncheck = "acceptance"\nreason = "a weak drafter"'
    run = lab.run("-k", "acceptance", matrix=toy_matrix(issue, drafts={"off": fault("speculation_off")}))
    assert (run.status, run.verdict["verdict"]) == (1, "fail")


def test_a_bad_matrix_replaces_an_old_pass_and_loses_nothing(lab):
    assert lab.run("-k", "acceptance", matrix=toy_matrix()).status == 0
    run = lab.run(matrix=toy_matrix("[checks.acceptance]\nmin_rate = 66"))
    assert (run.status, run.verdict["verdict"]) == (4, "error")
    assert "for 66% write 0.66" in run.output
    assert "Traceback" not in run.output
    assert json.loads((run.folder / "earlier/1/verdict.json").read_text())["verdict"] == "pass"


def test_a_bad_prompt_file_is_refused_before_any_boot(lab):
    (lab.folder / "few.txt").write_text("one\ntwo\n")
    run = lab.run(matrix=toy_matrix(workloads='workloads.mine.path = "few.txt"'))
    assert run.status == 4
    assert "line 4: workloads.mine: few.txt" in run.output
    assert "has 2 distinct prompts" in run.output


def test_a_set_that_cannot_be_downloaded_is_never_replaced(lab):
    env = {"HF_HUB_OFFLINE": "1", "SPECCONFORM_CACHE": str(lab.folder / "cache")}
    run = lab.run(matrix=toy_matrix(workloads="workloads.sharegpt = {}"), env=env)
    assert (run.status, run.verdict["verdict"], run.verdict["boots"]) == (1, "error", 0)
    assert "'sharegpt' could not be downloaded" in run.results()[0]["summary"]


def test_no_two_phases_share_a_prompt_and_workloads_keep_their_shape(lab):
    workloads = "workloads = { code = { concurrency = [1, 3], input_tokens = 200, output_tokens = 9 } }"
    run = lab.run("-k", "not cold_start", matrix=toy_matrix(workloads=workloads))
    server = run.folder / "servers/toy-m-good-k3"
    evidence = {
        name: json.loads((server / f"{name}.json").read_text())["evidence"]
        for name in ("identity", "acceptance", "memory")
    }
    samples = evidence["acceptance"]["samples"]
    traffic = [*evidence["identity"]["phases"], *(wave for sample in samples for wave in sample["waves"])]
    traffic += [rung["traffic"] for rung in evidence["memory"]["rungs"]]
    ids = [reply["prompt_id"] for each in traffic for reply in each["replies"]]
    assert len(ids) == len(set(ids))
    shaped = [
        r for sample in samples if sample["workload"] == "code" for wave in sample["waves"] for r in wave["replies"]
    ]
    assert {(reply["prompt_tokens"], reply["count"]) for reply in shaped} == {(200, 9)}
    assert [(result["workload"], result["concurrency"]) for result in run.results(check="acceptance")] == [
        ("chat", 1),
        ("reasoning", 1),
        ("code", 1),
        ("code", 3),
        ("tools", 1),
    ]


def test_an_unrelated_pytest_run_loads_nothing_of_ours(lab):
    (lab.folder / "test_other.py").write_text(
        "import sys\n"
        "def test_it(request):\n"
        "    assert [m for m in sys.modules if m.startswith('specconform.')] == ['specconform._plugin']\n"
    )
    run = lab.run(matrix=toy_matrix(), command=(sys.executable, "-m", "pytest"), out=None)
    assert (run.status, (lab.folder / "reports").exists()) == (0, False)
