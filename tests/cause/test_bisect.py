"""The command. Most tests give it verdicts in place of runs; the last ones let it boot toy servers."""

import fnmatch
import json
import signal
from pathlib import Path

import pytest
from harness import PROXY, SPECCONFORM, TOY, read_until, toy_matrix

from specconform._cli import main
from specconform._cli.bisect.readings import Place, Reading, Symptom
from specconform._cli.bisect.runs import Runs
from specconform._evidence.verdict import Compared, Finding, Result, Verdict
from specconform.checks._shared.spec import all_checks

LOST, WRONG = "lost_text.token_limit", "wrong_token.alone"
MATRIX = toy_matrix(drafts={"d": 'env.BUILD = "${BUILD}"'}, checks=("identity", "stopping", "cold_start"))


def fail(check, code, arm="speculative", **fields):
    finding = Finding(code=code, summary=code, count=9, of=20, arm=arm)
    return {check: {"verdict": "fail" if finding.is_red else "pass", "findings": (finding,), **fields}}


GOOD, BAD = {}, fail("stopping", LOST)
NO_BOOT = fail("identity", "boot_failed", metrics={"fault": "boot"}) | fail(
    "stopping", "boot_failed", metrics={"fault": "boot"}
)
NO_VERDICT = {
    "boot": NO_BOOT,
    "crash": fail("stopping", "crash", metrics={"fault": "crash"}),
    "error": {"stopping": {"verdict": "error"}},
    "inconclusive": {"stopping": {"verdict": "inconclusive"}},
    "another finding, and too little evidence": fail("stopping", "wrong_usage", unclear="the baseline died"),
    "excused crash": fail("stopping", "crash", metrics={"fault": "crash"}, known_issue="ours"),
    "skipped": {"stopping": {"verdict": "skipped"}},
    "unsupported": {"stopping": {"verdict": "unsupported"}},
    "no drafts": fail("stopping", "wrong_usage", metrics={"proposed": 0, "accepted": 0}),
}


@pytest.fixture
def bisect(tmp_path, monkeypatch, capsys):
    """Takes each value's results by check, or a function of the -k and the number of its earlier runs."""

    def start(_, matrix, value, keyword, folder):
        (case,), results = matrix.cases, bisect.builds[int(value) - 1]
        if callable(results):
            results = results(keyword, [each for each, _ in bisect.started].count(value))
        bisect.started.append((value, keyword))
        checks = [each for each in ("identity", "stopping", "cold_start") if each in keyword or not keyword]
        passed = {"case": case, "verdict": "pass", "level": "gate", "summary": "said"}
        results = [Result(check=check, **passed | results.get(check, {})) for check in checks]
        folder.write_verdict(Verdict(verdict="fail", summary="said", results=results))

    def bisect(builds, *options, matrix=MATRIX):
        bisect.builds, bisect.started = builds, []
        (tmp_path / "specconform.toml").write_text(matrix)
        values = map(str, range(1, len(builds) + 1))
        status = main(["bisect", "--vary", "BUILD", *values, "--out=out", *options])
        bisect.output = "".join(capsys.readouterr())
        if status == 4:
            return (status,)
        bisect.result = json.loads((tmp_path / "out" / "bisect.json").read_text())
        return status, bisect.result["before"], bisect.result["after"], bisect.result["skipped"]

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Runs, "_start", start)
    return bisect


def test_only_the_ends_run_more_than_the_test_that_shows_it(bisect):
    assert bisect([GOOD] * 5 + [BAD] * 3) == (0, "5", "6", [])
    assert list(bisect.result) == ["format", "before", "after", "skipped", "runs"]
    assert bisect.started[:2] == [("1", ""), ("8", "")]
    assert {keyword for _, keyword in bisect.started[2:]} == {"test_stopping.py and [toy-m-d-k3]"}
    assert [(run["value"], run["shown"]) for run in bisect.result["runs"]] == [(v, v > "5") for v, _ in bisect.started]


def test_a_finding_that_goes_away_among_others(bisect):
    always, other = fail("identity", "lost_text.early_stop"), fail("stopping", "wrong_usage")
    assert bisect([BAD | always] * 2 + [other | always, always], "--finding=LOST_TEXT.*") == (0, "2", "3", [])
    assert "cold_start" not in bisect.started[0][1]


def test_a_named_finding_counts_where_it_is_excused_or_in_both_arms(bisect):
    excused = fail("stopping", LOST, known_issue="ours")
    assert bisect([GOOD, fail("stopping", LOST, "both"), excused, BAD], f"--finding={LOST}") == (0, "1", "2", [])


def test_without_a_name_it_finds_where_the_verdict_changes(bisect):
    assert bisect([GOOD, GOOD, BAD, BAD, BAD | fail("identity", WRONG)]) == (0, "2", "3", [])


@pytest.mark.parametrize("blank", NO_VERDICT.values(), ids=NO_VERDICT)
def test_a_value_without_a_verdict_is_skipped_wherever_it_stands(bisect, blank):
    assert bisect([blank, GOOD, blank, BAD, blank], f"--finding={LOST}") == (0, "2", "4", ["1", "3", "5"])


def test_a_pass_without_the_part_that_shows_the_finding_is_no_verdict(bisect):
    edge, without = "lost_text.context_edge", {"stopping": {"summary": "ok; left out: the context edge, as it refuses"}}
    assert bisect([GOOD, without, fail("stopping", edge)], f"--finding={edge}") == (0, "1", "3", ["2"])
    assert bisect([GOOD, without, BAD], f"--finding={LOST}", "--out=out/other")[0] == 0
    assert json.loads(Path("out/other/bisect.json").read_text())["before"] == "2"


def test_a_finding_does_not_appear_where_its_excuse_ends(bisect):
    finding = Finding(code=LOST, summary=LOST, count=9, of=20, known_issue="ours")
    excused = {"stopping": {"verdict": "fail", "findings": (finding,), "known_issue": "ours"}}
    assert bisect([GOOD, fail("stopping", LOST, "both"), excused, BAD]) == (0, "1", "2", [])
    assert bisect([excused, excused, BAD], matrix=f"seed = 5\n{MATRIX}") == (1, None, None, [])


@pytest.mark.parametrize("compared", [True, False])
def test_a_comparison_that_left_a_metric_out_does_not_clear_it(compared):
    rows = [Compared(check="cold_start", metric="ratio", approved=1, now=1, status="same")] * compared
    passed = {"case": "c", "verdict": "pass", "level": "gate", "summary": "said"}
    results = Result(check="cold_start", **passed), Result(check="regression", compared=rows, **passed)
    reading = Reading("said", "drop.cold_start", {Place(0, each.check): [each] for each in results})
    drop = Symptom(Place(0, "regression"), "drop.cold_start", "speculative", (Place(0, "cold_start"),))
    assert (reading.sighting([drop])[0].shown, reading.blank() is None) == (False if compared else None, compared)


def test_the_checks_describe_only_codes_that_they_have():
    checks = all_checks().values()
    assert all(fnmatch.filter(check.codes, glob) for check in checks for glob in check.not_sought_if)
    drops = fnmatch.filter(all_checks()["regression"].codes, "drop.*")
    assert set(drops) <= {code for check in checks for code in check.compared_for}


def test_a_measurement_without_a_floor_clears_a_value_of_a_crash(bisect):
    measured = {"cold_start": {"verdict": "skipped", "metrics": {"ratio": 0.9}}}
    crashed = fail("cold_start", "crash", metrics={"fault": "crash"})
    assert bisect([measured, measured, crashed], "--finding=crash") == (0, "2", "3", [])


def test_a_failed_boot_is_a_finding_only_by_name(bisect):
    assert bisect([GOOD, GOOD, NO_BOOT], "-k", "stopping") == (1, None, None, ["3"])
    assert bisect([GOOD, GOOD, NO_BOOT], "--finding=boot_failed") == (0, "2", "3", [])


@pytest.mark.parametrize("builds", [[GOOD] * 4, [BAD] * 4, [GOOD, BAD, GOOD], [GOOD, BAD, GOOD, BAD, BAD]])
def test_ends_that_agree_or_a_second_change_give_no_neighbours(bisect, builds):
    assert bisect(builds) == (1, None, None, [])
    assert ("not monotonic" in bisect.output) == (GOOD in builds and BAD in builds)


def test_a_finding_that_shows_in_every_third_run(bisect):
    def rare(_, earlier):
        return BAD if earlier % 3 == 1 else GOOD

    assert bisect([GOOD] * 2 + [rare] * 6, f"--finding={LOST}") == (0, "2", "3", [])


def test_a_timed_finding_outvotes_one_slow_run_and_one_disturbed(bisect):
    slow = fail("cold_start", "slow_start")

    def unlucky(_, earlier):
        return [{"cold_start": {"verdict": "inconclusive"}}, slow, GOOD][min(earlier, 2)]

    assert bisect([GOOD, GOOD, unlucky, slow, slow], "--finding=slow_start") == (0, "3", "4", [])


def test_a_finding_that_needs_other_checks_traffic_keeps_them(bisect):
    def only_after_others(keyword, _):
        return GOOD if keyword else BAD

    assert bisect([GOOD, only_after_others, only_after_others, only_after_others]) == (0, "1", "2", [])


def test_the_value_may_change_the_ids_or_be_refused_by_the_matrix(bisect):
    assert bisect([GOOD, GOOD, BAD, BAD], matrix=MATRIX.replace("k = 3", 'k = "${BUILD}"')) == (0, "2", "3", [])
    assert ("3", "test_stopping.py and [toy-m-d-k3]") in bisect.started
    too_small = MATRIX.replace("[models.m]", '[models.m]\ncontext = "${BUILD}9"')
    assert bisect([GOOD] * 8 + [BAD], matrix=too_small)[:3] == (0, "8", "9")
    assert "1" in bisect.result["skipped"] and "1" not in dict(bisect.started)


def test_runs_are_reused_until_the_matrix_changes(bisect):
    first, result = bisect([GOOD, GOOD, BAD, BAD]), bisect.result
    assert (bisect([BAD] * 4, "--resume=out"), bisect.result, bisect.started) == (first, result, [])
    assert bisect([GOOD, BAD, BAD, BAD], matrix=f"seed = 5\n{MATRIX}") == (0, "1", "2", [])


def test_runs_are_not_reused_under_other_variables_of_the_engine(bisect, monkeypatch):
    bisect([GOOD, GOOD, BAD])
    monkeypatch.setenv("GGML_CUDA_DISABLE_GRAPHS", "1")
    assert bisect([GOOD, BAD, BAD]) == (0, "1", "2", [])


@pytest.mark.parametrize(
    "options",
    [
        ["--vary", "BUILD", "1"],
        ["--vary", "BUILD", "1", "2", "1"],
        ["--vary", "BUILD", "1\r", "2\r"],
        ["--vary", "BUILD=1", "2", "3"],
        ["--vary", "BILD", "1", "2"],
        ["--finding=lost_txt"],
        ["--finding=drop.acceptance"],
        ["--against=nowhere"],
        ["--replay=run"],
        ["--out=", "--resume=nowhere"],
    ],
    ids=" ".join,
)
def test_bad_input_is_refused_before_any_run(bisect, monkeypatch, options):
    monkeypatch.setenv("BUILD", "1")
    assert (bisect([GOOD, BAD], *options), bisect.started, Path("out").exists()) == ((4,), [], False)


def toy_builds(lab, settings, **options):
    """A build is a file of variables for the speculative server."""
    for number, text in enumerate(settings, start=1):
        (lab.folder / f"build-{number}").write_text(text)
    script = f'[ -z "$DRAFT_BUILD" ] || . {lab.folder}/build-$DRAFT_BUILD; exec "$@"'
    command = ["sh", "-c", f"set -a; {script}", "sh", *PROXY, *TOY]
    lab.matrix.write_text(toy_matrix(drafts={"d": 'env.DRAFT_BUILD = "${BUILD}"'}, command=command, **options))
    return {"command": (*SPECCONFORM, "bisect", "--vary", "BUILD", *map(str, range(1, len(settings) + 1)))}


@pytest.mark.extended
def test_a_drop_against_an_approved_run_is_found_across_a_kill(lab):
    builds = toy_builds(lab, ["", "", "exit 1", "TOY_ACCEPT=0.6"], checks=("acceptance", "memory"))
    assert lab.run("-k", "acceptance", out="approved", env={"BUILD": "1"}).status == 0
    options = "--against=approved", "--finding=drop.*", "-k", "acceptance"
    killed = lab.start(*options, **builds)
    read_until(killed, "BUILD=4 (search)")
    read_until(killed, "booting")
    killed.send_signal(signal.SIGKILL)
    lab.finish(killed)
    (first,) = (lab.folder / "run" / "runs").glob("1-*")
    written = (first / "verdict.json").stat().st_mtime_ns

    assert lab.run(*options, **builds).status == 0
    result = json.loads((lab.folder / "run" / "bisect.json").read_text())
    assert (result["before"], result["after"], result["skipped"]) == ("2", "4", ["3"])
    assert (first / "verdict.json").stat().st_mtime_ns == written
