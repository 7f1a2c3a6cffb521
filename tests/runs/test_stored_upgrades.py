"""Real upgrades and roll-backs of llama.cpp, from stored runs."""

import re

import pytest
from evidence import unpack
from harness import codes


@pytest.fixture
def compare(lab):
    builds = unpack("upgrade/builds", lab.folder)

    def compare(new, old):
        run = lab.run(f"--replay={builds / new}", f"--against={builds / old}")
        return run, run.result("ngram", "regression")

    return compare


def test_9222_fixes_what_8646_lost(compare):
    run, result = compare("9222", "8646")
    assert (run.status, result["summary"]) == (0, "no worse in 4 tests; fixed: identity, stopping")
    assert "llama.cpp 8646 -> 9222" in run.output


def test_going_back_to_8646_is_red_for_the_lost_text(compare):
    run, result = compare("8646", "9222")
    assert (run.status, codes(result)) == (1, ["new_finding"])
    assert [row["figure"] for row in result["compared"] if row["status"] == "fail"] == [
        *("lost_text.token_limit", "lost_text.token_limit", "wrong_usage.past_stop")
    ]
    assert "text lost at the token limit" in result["details"]


def test_going_back_to_7880_is_red_for_the_fading_drafts(compare):
    run, result = compare("7880", "8224")
    assert run.status == 1
    assert codes(result) == ["new_finding", "drop.acceptance"]
    assert run.result("ngram", "drafting")["findings"][0]["upstream"].startswith("llama.cpp#19231")
    assert re.search(r"acceptance on repetitive: accept length [a-z ]*down \d+%", result["summary"])


def test_a_repeat_of_9222_is_green_though_its_clocks_moved_by_a_third(compare):
    run, result = compare("9222-again", "9222")
    assert (run.status, result["verdict"], result["changes"], result["figures"]["outputs_changed"]) == (
        0,
        "pass",
        [],
        0,
    )
    (speedup,) = (row for row in result["compared"] if row["figure"] == "speedup")
    assert (speedup["status"], speedup["now"] < 0.7 * speedup["approved"]) == ("warn", True)
