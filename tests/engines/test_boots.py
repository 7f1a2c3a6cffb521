"""What an adapter knows reaches the result."""

import sys

from harness import toy_matrix

REJECTS = "import sys; sys.exit('error: invalid argument: --spec-type')"


def test_a_flag_of_ours_that_the_engine_rejects_is_an_error(lab):
    run = lab.run("-k", "identity", matrix=toy_matrix(command=[sys.executable, "-c", REJECTS]))
    result = run.result("good", "identity")
    assert (result["verdict"], run.verdict["boots"]) == ("error", 1)
    assert "--spec-type" in result["summary"]


def test_an_overridden_setting_is_named(lab):
    run = lab.run("-k", "acceptance", matrix=toy_matrix(env="LLAMA_ARG_PORT = 8080"))
    assert (run.status, "note: LLAMA_ARG_PORT" in run.output) == (0, True)
