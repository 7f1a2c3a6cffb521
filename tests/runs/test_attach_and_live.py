import subprocess

import pytest
from harness import CORE, ONE_WORKLOAD, TOY, is_up, only, toy_matrix, wait_for

from specconform.launchers.network import free_port

KEY = "sk-attached-123456"
OWN_TESTS = """
def test_chat(live):
    reply = live.client.chat.completions.create(model=live.model, messages=[{"role": "user", "content": "hi"}])
    assert reply.choices[0].message.content == "k is 3"

def test_only_a(live):
    assert live.case == "toy-m-a-k3"
"""


@pytest.fixture
def running():
    ports = [free_port(), free_port()]
    flags = ["--spec-draft-n-max", "3"], []
    servers = [
        subprocess.Popen([*TOY, "--port", str(p), "--api-key", KEY, *f]) for p, f in zip(ports, flags, strict=True)
    ]
    urls = [f"http://127.0.0.1:{port}" for port in ports]
    wait_for(lambda: all(map(is_up, urls)))
    yield urls
    for server in servers:
        server.kill()
        server.wait()


def attached(url, baseline_url, rest=""):
    return f"""
profile = "quick"
{ONE_WORKLOAD}
engines.llamacpp = {{ url = "{url}/v1", baseline_url = "{baseline_url}", api_key_env = "MY_PASS" }}
models.m.path = "served-elsewhere"
drafts.d = {{ method = "draft", model = "served-elsewhere", k = 3 }}
{rest}
{only(*CORE)}
"""


def test_attached_servers_are_judged_but_never_booted_overloaded_or_stopped(lab, running):
    run = lab.run(matrix=attached(*running), env={"MY_PASS": KEY})
    assert (run.status, run.verdict["boots"]) == (0, 0)
    assert run.outcomes() == {
        "identity": "pass",
        "cold_start": "unsupported",
        "acceptance": "pass",
        "memory": "unsupported",
    }
    assert all(map(is_up, running))
    assert KEY not in run.everything()
    limited = lab.run(
        "--replay=run",
        "--matrix=specconform.toml",
        matrix=attached(*running, 'checks.memory.max_peak = "1 GB"'),
        out="b",
    )
    assert (limited.status, limited.outcomes()["memory"]) == (1, "inconclusive")


def test_a_server_is_no_baseline_for_itself(lab, running):
    run = lab.run("-k", "identity", matrix=attached(running[0], running[0]), env={"MY_PASS": KEY})
    assert run.verdict["verdict"] == "inconclusive"
    assert "the baseline drafted tokens too" in run.results()[0]["summary"]


@pytest.mark.parametrize(("env", "cause"), [({}, "MY_PASS is not set"), ({"MY_PASS": "wrong-key"}, "answered 401")])
def test_a_missing_or_wrong_key_is_our_error(lab, running, env, cause):
    run = lab.run("-k", "acceptance", matrix=attached(*running), env=env)
    assert run.verdict["verdict"] == "error"
    assert cause in run.results()[0]["summary"]


def test_a_users_own_tests_run_for_every_case_at_no_extra_boot(lab):
    (lab.folder / "test_mine.py").write_text(OWN_TESTS)
    run = lab.run("test_mine.py", "-k", "mine or identity or memory", matrix=toy_matrix(drafts={"a": "", "b": ""}))
    assert (run.status, run.verdict["verdict"], run.verdict["boots"]) == (1, "fail", 3)
    assert [result["verdict"] for result in run.results(check="live")] == ["pass", "pass", "pass", "fail"]
    assert run.results("b", "live")[1]["summary"].startswith("test_only_a: ")
    assert {result["verdict"] for result in run.results() if result["check"] != "live"} == {"pass"}


def test_own_tests_alone_boot_no_baseline_and_make_no_green_gate(lab):
    (lab.folder / "test_mine.py").write_text(OWN_TESTS)
    run = lab.run("test_mine.py", "-k", "test_chat", matrix=toy_matrix('[models.n]\npath = "toy.gguf"'))
    assert [result["verdict"] for result in run.results()] == ["pass", "pass"]
    assert (run.status, run.verdict["verdict"], run.verdict["boots"]) == (1, "inconclusive", 2)


def test_a_secret_in_a_users_own_failure_is_masked(lab):
    test = "import os\ndef test_leak(live):\n    raise RuntimeError(os.environ['MY_TOKEN'])"
    (lab.folder / "test_mine.py").write_text(test)
    run = lab.run("test_mine.py", "-k", "test_leak", matrix=toy_matrix(), env={"MY_TOKEN": KEY, "CACHE_KEY": "toy-m-"})
    assert run.result("good", "live")["summary"] == "test_leak: RuntimeError: ***"
    assert run.result("good", "live")["case"] == "toy-m-good-k3"
    assert KEY not in run.everything()
