"""What the terminal, the summary and the report lead with."""

import tomllib
from pathlib import Path

import pytest
from evidence import unpack
from harness import toy_matrix

from specconform._evidence import folder
from specconform._evidence.folder import RunFolder
from specconform._evidence.run import Hardware, Manifest, Recording, ServerRecord, ServerSettings
from specconform._evidence.traffic import Stored
from specconform._evidence.verdict import Compared, Finding, Result, Selection, Verdict
from specconform._matrix.matrix import Matrix
from specconform._report import brief, causes, markdown, terminal
from specconform.checks._shared.reporting import FinishedRun

A, B = "toy-m-a-k3", "toy-m-b-k3"
UPSTREAM = "llama.cpp#1 (its address). It affects everyone. Workaround: wait"


def result(check, verdict="pass", case=A, **fields):
    return Result(**{"case": case, "check": check, "verdict": verdict, "level": "gate", "summary": "fine"} | fields)


def failure(check, code, case=A, level="gate", **fields):
    finding = Finding(**{"code": code, "summary": f"{code} seen", "count": 3, "of": 40} | fields)
    known = finding.known_issue
    return result(check, "fail", case, level=level, summary=finding.summary, findings=(finding,), known_issue=known)


def comparison(*rows, changes=()):
    compared = [
        Compared(check=check, metric=code, approved=was, now=now, status="fail") for check, code, was, now in rows
    ]
    found = failure("regression", "new_finding") if rows else result("regression")
    metrics = {"approved_run": "sunday", "tests_compared": 2}
    return found.model_copy(update={"metrics": metrics, "compared": compared, "changes": changes})


def speed(ratio, concurrency=1):
    metrics = {"speedup": ratio, "speedup_interval": [ratio - 0.05, ratio + 0.05]}
    return result("speedup", workload="code", concurrency=concurrency, metrics=metrics)


def run_of(*results, verdict="fail", partial=False):
    matrix = Matrix.restore(Path("m.toml"), tomllib.loads(toy_matrix(drafts={"a": "", "b": ""})))
    hardware = Hardware(cpu="cpu", cores=1, memory=1)
    manifest = Manifest(specconform="1", started="monday", matrix_path="m.toml", matrix={}, hardware=hardware)
    servers = [ServerRecord(id=case, settings=ServerSettings(version="b2", context=1)) for case in (A, B)]
    whole = Verdict(verdict=verdict, summary="-", results=results, selection=Selection(partial=partial))
    return FinishedRun(matrix, manifest, whole, servers)


def test_the_version_is_named_once_and_other_changes_apart():
    lead = brief.of(run_of(result("identity"), comparison(changes=("version: b1 -> b2", "driver: 1 -> 2"))))
    assert (lead.engines, lead.changes) == (["llama.cpp b1 -> b2"], ["driver: 1 -> 2"])
    assert brief.of(run_of(result("identity"))).engines == ["llama.cpp b2"]


def test_a_new_finding_comes_first_and_is_not_told_again_as_a_regression():
    new = comparison(("logprobs", "wrong_logprob", "none", "3 of 40"))
    lead = brief.of(run_of(failure("identity", "wrong_token"), failure("logprobs", "wrong_logprob"), new))
    assert [(cause.codes, cause.history) for cause in lead.blocking] == [
        (("wrong_logprob",), causes.NEW),
        (("wrong_token",), causes.OLD),
    ]


@pytest.mark.parametrize(
    ("known_issue", "now"), [("we know", "3 of 40"), (None, "1 of 6")], ids=["excused", "baseline"]
)
def test_a_regression_that_no_other_line_shows_keeps_its_own(known_issue, now):
    new = comparison(("identity", "wrong_token", "none", now))
    lead = brief.of(run_of(failure("identity", "wrong_token", known_issue=known_issue), new))
    assert ("new_finding",) in [cause.codes for cause in lead.blocking]
    assert causes.NEW not in [cause.history for cause in lead.blocking]


@pytest.mark.parametrize(
    ("ratios", "answer"),
    [
        ((1.5, 1.2), "yes"),
        ((1.5, 0.8), "in part"),
        ((1.02, 0.99), "not clearly"),
        ((0.49, 1.0), "no"),
        ((), "not measured"),
    ],
)
def test_speculation_pays_only_where_its_whole_interval_is_over_one(ratios, answer):
    speeds = (speed(ratio, concurrency) for concurrency, ratio in enumerate(ratios, 1))
    (payoff,) = brief.of(run_of(result("identity"), *speeds)).payoffs
    assert payoff.answer == answer
    assert all(f"{ratio:.2f}x" in payoff.evidence for ratio in ratios)


@pytest.mark.parametrize("verdict", ["fail", "inconclusive", "error"])
def test_a_load_that_crashed_or_gave_no_timing_makes_a_gain_partial(verdict):
    untimed = result("speedup", verdict, workload="code", concurrency=32)
    (payoff,) = brief.of(run_of(result("identity"), speed(1.5), untimed)).payoffs
    assert (payoff.answer, "32" in payoff.evidence) == ("in part", True)


def test_a_gain_with_wrong_tokens_says_so():
    (payoff,) = brief.of(run_of(failure("identity", "wrong_token"), speed(3.0))).payoffs
    assert "identity" in payoff.evidence


def test_a_partial_pass_says_so_and_names_what_it_left_out():
    run = run_of(result("identity", summary="fine; left out: tool calls"), verdict="pass", partial=True)
    absent, unselected, in_check, off, on_request = brief.of(run).not_covered
    assert absent.endswith(B)
    assert unselected.endswith("cold_start, acceptance, memory")
    assert in_check == "identity: tool calls"
    assert ("speedup" in off, "soak" in off + on_request) == (True, True)
    assert markdown.render(run).startswith("## specconform: PASS (partial)\n")


def test_the_terminal_tells_an_upstream_bug_and_a_kind_of_warning_once():
    found = [failure("identity", f"wrong_token.{how}", case, upstream=UPSTREAM) for how in "xy" for case in (A, B)]
    refused = [failure("sampling", f"refused.{what}", level="warn", summary=f"{what}: HTTP 400") for what in "xyz"]
    text = terminal.render(run_of(*found, *refused), Path("my run"), colour=False)
    assert [text.count(words) for words in ("Workaround", "wrong_token.x seen", "HTTP 400", "refused.z")] == [1] * 4
    assert text.endswith("specconform report 'my run'\n")


def test_a_replay_ends_with_its_verdict_and_the_next_step_and_its_summary_has_the_numbers(lab):
    builds = unpack("upgrade/builds", lab.folder)
    run = lab.run(f"--replay={builds / '7880'}", f"--against={builds / '8224'}")
    verdict, *steps = run.output.rpartition("\n\n")[2].splitlines()
    assert (verdict.startswith("FAIL"), verdict.endswith("llama.cpp 8224 -> 7880")) == (True, True)
    (finding,) = run.result("ngram", "drafting")["findings"]
    assert ("specconform bisect" in steps[-1], steps[-1].endswith(finding["code"])) == (True, True)
    assert "\nFAILED " not in run.output
    summary = (run.folder / "summary.md").read_text()
    assert f"| drafting | **fail** `{finding['count']} of {finding['of']}` |" in summary


def test_parsed_evidence_is_released_by_its_size(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "_KEPT_CHARACTERS", 2500)
    run = RunFolder(tmp_path)
    for name in "abcd":
        run.write_recording(name, "check", Recording(covers=("x" * 1000,)))

    def read(name):
        return run.recording(name, "check", Stored)

    first, *_, last = map(read, "abcd")
    assert (read("d") is last, read("a") is first) == (True, False)
