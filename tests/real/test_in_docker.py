"""The whole suite, with a real llama-server in a real Docker daemon."""

import os
import signal

import httpx
import pytest
from docker_daemon import SERVER, containers_of, derived, model_file, require_daemon, server_image, shell_image
from harness import ONE_WORKLOAD, SPECCONFORM, read_until

pytestmark = [pytest.mark.engine, pytest.mark.docker]

IN_ENVIRONMENT, IN_CACHE = "hf_fromTheEnvironment1", "hf_fromTheHubCache2"


def matrix_of(image, *engine):
    return f"""
profile = "quick"
device = "cpu"
{ONE_WORKLOAD}
engines.llamacpp = {{ {", ".join([f'image = "{image}"', "context = 512", *engine])} }}
models.q8.path = "{model_file()}"
drafts.ngram = {{ method = "ngram", k = 4 }}
"""


@pytest.fixture
def matrix():
    return matrix_of(server_image())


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


TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }} (from the host)<|im_end|>\n"
    "{% endfor %}<|im_start|>assistant\n"
)


def test_an_image_whose_entry_point_is_a_shell_boots_with_command_and_reads_a_template_from_the_host(lab):
    client, image = require_daemon(), derived(server_image(), 'ENTRYPOINT ["/bin/sh"]')
    (template := lab.folder / "chat.jinja").write_text(TEMPLATE)
    engine = f'command = ["{SERVER}"]', f'args = ["--chat-template-file", "{template}", "--threads", "1"]'
    process = lab.start("-k", "acceptance", matrix=matrix_of(image, *engine))
    read_until(process, "ngram-k4: acceptance")
    (running,) = containers_of(client, process.pid)
    url, chat = f"http://127.0.0.1:{running['Ports'][0]['PublicPort']}", [{"role": "user", "content": "Hello"}]
    rendered = httpx.post(f"{url}/apply-template", json={"messages": chat}, timeout=120, trust_env=False).json()
    run = lab.finish(process)
    assert "Hello (from the host)" in rendered["prompt"]
    mounted = {(mount["Destination"], mount["RW"]) for mount in running["Mounts"]}
    assert mounted == {(str(template), False), (str(model_file()), False)}
    assert run.status == 0
    assert str(template) in " ".join(run.server("llamacpp-q8-ngram-k4")["notes"])


def only_result(run):
    (result,) = run.results()
    return run.verdict["boots"], result["verdict"], result["summary"]


def test_an_entry_point_that_starts_no_server_costs_no_boot(lab):
    run = lab.run("-k", "identity", matrix=matrix_of(shell_image('ENTRYPOINT ["/bin/sh"]')))
    boots, verdict, summary = only_result(run)
    assert (boots, verdict, "command = [" in summary) == (0, "error", True)


def test_a_command_that_the_image_lacks_is_not_the_engines_failure(lab):
    _, verdict, summary = only_result(lab.run("-k", "identity", matrix=matrix_of(shell_image(), 'command = "absent"')))
    assert (verdict, "the image cannot run" in summary) == ("error", True)


@pytest.mark.skipif(os.getuid() != 0, reason="only root can make namespaces")
@pytest.mark.parametrize("apart", ["network", "files"])
def test_a_run_in_a_container_that_shares_too_little_with_the_daemon_costs_no_boot(lab, apart):
    (models := lab.folder / "models").mkdir()
    if apart == "network":
        (models / "m.gguf").symlink_to(model_file())
    inside = {
        "network": ["--net", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", 'ip link set lo up; "$@"'],
        "files": ["--mount", "sh", "-c", f'mount -t tmpfs none models; cp {model_file()} models/m.gguf; exec "$@"'],
    }[apart]
    matrix = matrix_of(shell_image(), 'command = ["sh", "-c", "sleep 600"]').replace(str(model_file()), "models/m.gguf")
    run = lab.run("-k", "identity", matrix=matrix, command=("unshare", *inside, "sh", *SPECCONFORM, "run"))
    boots, verdict, summary = only_result(run)
    assert (boots, verdict, "--network host" in summary) == (0, "error", True)
    assert not require_daemon().containers.list(filters={"ancestor": shell_image()})
