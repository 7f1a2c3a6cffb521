"""A known issue for a failed request or a crash does not blind the check that met it."""

import pytest
from harness import SPECCONFORM, codes, fault, toy_matrix


def matrix(faults, *tables):
    return toy_matrix(*tables, checks=("identity",), drafts={"bad": fault(faults)})


@pytest.mark.extended
def test_the_other_outputs_are_still_judged_when_one_request_fails(lab):
    first = lab.run(matrix=matrix("fails_on_one_token"))
    assert [(f["code"], f["count"], f["of"]) for f in first.result("bad", "identity")["findings"]] == [
        ("request_failed.short_prompt", 1, 6)
    ]
    entries = lab.run("suggest", "--known-issues", "run", command=SPECCONFORM, out=None).output
    assert lab.run(matrix=matrix("fails_on_one_token", entries), out="known").status == 0
    worse = lab.run(matrix=matrix("fails_on_one_token wrong_tokens", entries), out="worse")
    assert (worse.status, codes(worse.result("bad", "identity"))[0]) == (1, "wrong_token.alone")


def test_no_narrow_entry_passes_a_server_that_wrote_nothing(lab):
    entry = '[[known_issues]]\ncase = "*"\ncheck = "identity"\nfinding = "crash"\nreason = "it does"'
    run = lab.run(matrix=matrix("crash_at_once", entry))
    assert (run.status, run.verdict["verdict"]) == (1, "inconclusive")
    assert "[[known_issues]]" not in lab.run("suggest", "--known-issues", "run", command=SPECCONFORM, out=None).output
