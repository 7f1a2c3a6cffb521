"""Servers that break the protocol. Each gets its own verdict and cause, and the run goes on to the next."""

from harness import toy_matrix
from unruly import UNRULY, run_with

EXPECTED = {
    "endless": ("fail", "timeouts.request"),
    "endless_page": ("fail", "/metrics did not end"),
    "not_json": ("fail", "not JSON"),
    "not_utf8": ("fail", "not JSON"),
    "cut_short": ("fail", "without a finish reason"),
    "wrong_types": ("fail", "not in the engine's format"),
    "counters_reset": ("fail", "counters went backwards"),
    "counters_garbled": ("error", "not in the engine's format"),
    "odd_tokenizer": ("error", "not in the engine's format"),
    "healthy": ("pass", "accept length"),
}


def test_endless_and_malformed_answers_and_counters_that_reset(lab):
    matrix = toy_matrix(
        "[timeouts]\nrequest = 3\nstall = 3",
        command=UNRULY,
        drafts={name: f'env.UNRULY = "{name}"' for name in EXPECTED},
    )
    run = lab.run("-k", "acceptance", matrix=matrix, command=run_with("launchers.launcher", "Instance._exit_delay", 0))
    for name, (verdict, cause) in EXPECTED.items():
        result = run.result(name, "acceptance")
        assert (name, result["verdict"]) == (name, verdict)
        assert cause in result["summary"]
    assert run.verdict["boots"] == len(EXPECTED)
    assert "Traceback" not in run.output
