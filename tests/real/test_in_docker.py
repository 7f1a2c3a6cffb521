"""The whole suite, with a real llama-server in a real Docker daemon."""

import signal

import pytest
from docker_daemon import containers_of, model_file, require_daemon, server_image
from harness import ONE_WORKLOAD, read_until

pytestmark = [pytest.mark.engine, pytest.mark.docker]

IN_ENVIRONMENT, IN_CACHE = "hf_fromTheEnvironment1", "hf_fromTheHubCache2"


@pytest.fixture
def matrix():
    return f"""
profile = "quick"
device = "cpu"
{ONE_WORKLOAD}
engines.llamacpp = {{ image = "{server_image()}", context = 512 }}
models.q8.path = "{model_file()}"
drafts.ngram = {{ method = "ngram", k = 4 }}
"""


def test_a_run_in_containers_passes_and_no_token_reaches_them_or_the_report(lab, matrix):
    client = require_daemon()
    (home := lab.folder / "hub-home").mkdir()
    (home / "token").write_text(IN_CACHE)
    process = lab.start(
        "-k", "identity or acceptance or memory", matrix=matrix, env={"HF_TOKEN": IN_ENVIRONMENT, "HF_HOME": str(home)}
    )
    read_until(process, "ngram-k4: identity")
    (running,) = containers_of(client, process.pid)
    container = client.containers.get(running["Id"])
    seen = repr(container.attrs) + container.exec_run(["sh", "-c", f"env; cat {home}/token"]).output.decode()
    run = lab.finish(process)
    assert (run.status, run.verdict["boots"]) == (0, 2)
    assert run.result("ngram", "memory")["figures"]["peak_bytes"] > 100 * 2**20
    assert run.server("llamacpp-q8-baseline")["boots"][0]["image"].startswith("sha256:")
    assert "No such file" in seen
    for token in IN_ENVIRONMENT, IN_CACHE:
        assert token not in seen + run.everything()
    assert containers_of(client, process.pid) == []


def test_nothing_is_left_after_ctrl_c(lab, matrix):
    client = require_daemon()
    process = lab.start("-k", "identity", matrix=matrix)
    read_until(process, "ngram-k4: identity")
    assert containers_of(client, process.pid)
    process.send_signal(signal.SIGINT)
    run = lab.finish(process)
    assert (run.status, run.verdict["verdict"], containers_of(client, process.pid)) == (2, "error", [])
