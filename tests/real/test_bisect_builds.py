"""From a red gate to its cause, on conda-forge's builds of llama.cpp."""

import json
import math

import pytest
from harness import ROOT, SPECCONFORM
from pasting import blocks, replies, report_on

pytestmark = pytest.mark.engine

MATRIX = f"--matrix={ROOT / 'fixtures' / 'llamacpp-bisect.toml'}"
BUILDS = ["6441", "6999", "7126", "7327", "7423", "7700", "7880", "8224", "8606", "8646", "9222"]
LOST = "lost_text.token_limit"


def bisect(lab, builds, *options):
    run = lab.run(MATRIX, *options, command=(*SPECCONFORM, "bisect", "--vary", "BUILD", *builds))
    result = json.loads((run.folder / "bisect.json").read_text())
    assert (run.status, result["skipped"]) == (0, [])
    assert sum(each["purpose"] == "search" for each in result["runs"]) <= math.log2(len(builds)) + 3
    return result


@pytest.mark.slow
def test_the_lost_text_goes_away_after_8646(lab):
    result = bisect(lab, BUILDS, "-k", "stopping", f"--finding={LOST}")
    assert (result["before"], result["after"]) == ("8646", "9222")


@pytest.mark.parametrize(
    "builds",
    [pytest.param(BUILDS[2:5], marks=pytest.mark.extended), pytest.param(BUILDS, marks=pytest.mark.slow)],
    ids=["3 builds", "all builds"],
)
def test_under_drafting_ends_after_7126(lab, builds):
    assert lab.run(MATRIX, "-k", "acceptance", env={"BUILD": "9222"}, out="approved").status == 0
    result = bisect(lab, builds, "--against=approved", "--finding=drop.acceptance")
    assert (result["before"], result["after"]) == ("7126", "7327")


@pytest.mark.extended
def test_a_bug_reports_own_commands_lose_the_same_text(lab):
    run = lab.run(MATRIX, "-k", "stopping", env={"BUILD": "8646"})
    report = report_on(run, run.result("draft", "stopping"), LOST)
    ours, theirs = replies(report, OMP_THREAD_LIMIT="1")
    assert ours["tokens"] == theirs["tokens"][: len(ours["tokens"])] != theirs["tokens"]
    prompt, compared = blocks(report, "text")
    assert ("Say it again" in prompt, repr(ours["content"]) in compared, repr(theirs["content"]) in compared) == (
        True,
    ) * 3
