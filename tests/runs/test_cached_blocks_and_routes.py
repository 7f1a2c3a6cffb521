"""`state` on a server that keeps state at block boundaries, and has routes to reset its cache and to sleep."""

import subprocess

import httpx
import pytest
from harness import ONE_WORKLOAD, Lab, codes, only, wait_for
from paged import SERVER, faults, paged_matrix

from specconform.launchers.network import free_port

ENV = "TOY_ACCEPT = 1, VLLM_SERVER_DEV_MODE = 1"
SLEEPS = 'args = ["--enable-sleep-mode"]'
OFFSETS = [f"wrong_state_at_{place}" for place in range(4)]
ROUTES = {
    "forgets_the_drafter": ["acceptance_collapse.after_deep_sleep"],
    "wrong_after_waking": ["wrong_token.after_sleep", "wrong_token.after_deep_sleep"],
    "dies_asleep": ["crash"],
    "refuses_reset": ["request_failed"],
}


def on_a_gpu(lab, drafts, env=ENV, checks=("state",)):
    text = paged_matrix(lab.folder, drafts, engine=SLEEPS, env=env, checks=checks, device="gpu")
    return lab.run(matrix=text, env={"FAKE_GPUS": "1"})


@pytest.fixture(scope="module")
def blocks(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("blocks"))
    drafts = {"good": "", "keeping": "KEEPS_LAST_BLOCK = 1"} | faults(*OFFSETS)
    drafts["bad_keeping"] = 'KEEPS_LAST_BLOCK = 1, FAULT = "wrong_state_at_2"'
    return lab.run(matrix=paged_matrix(lab.folder, drafts, env="TOY_ACCEPT = 1, BLOCK = 136", checks=["state"]))


@pytest.mark.parametrize("name", ["good", "keeping"])
def test_a_block_that_speculation_wrote_is_reused_for_each_offset_of_a_draft(blocks, name):
    result = blocks.result(name, "state")
    assert (result["verdict"], result["figures"]["speculated_blocks_reused"]) == ("pass", 4)


@pytest.mark.parametrize("name", [*OFFSETS, "bad_keeping"])
def test_a_wrong_state_at_any_one_offset_is_found(blocks, name):
    assert codes(blocks.result(name, "state")) == ["wrong_token.speculated_block"]


@pytest.fixture(scope="module")
def routes(tmp_path_factory):
    return on_a_gpu(Lab(tmp_path_factory.mktemp("routes")), {"good": ""} | faults(*ROUTES, "leaks_on_waking"))


def test_a_healthy_server_is_as_before_after_each_route(routes):
    result = routes.result("good", "state")
    assert (result["verdict"], result["figures"]["state_changes"]) == ("pass", "reset sleep deep_sleep")


@pytest.mark.parametrize("name", ROUTES)
def test_harm_that_a_route_does_is_found(routes, name):
    result = routes.result(name, "state")
    assert (result["verdict"], codes(result)) == ("fail", ROUTES[name])


def test_memory_that_grows_on_each_waking_is_found(routes):
    assert "memory_leak.after_sleep" in codes(routes.result("leaks_on_waking", "state"))


@pytest.mark.slow
def test_lasting_harm_costs_a_boot_and_fails_no_later_check(lab):
    run = on_a_gpu(lab, {"good": ""} | faults("forgets_the_drafter"), checks=["state", "drafting"])
    assert run.outcomes("forgets_the_drafter") == {"state": "fail", "drafting": "pass"}
    assert [len(run.server(f"toy-m-{name}-k3")["boots"]) for name in ("good", "forgets_the_drafter")] == [1, 2]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "code"),
    [
        ("wrong_after_waking", "wrong_token.after_sleep"),
        ("leaks_on_waking", "memory_leak.after_sleep"),
        ("dies_asleep", "crash"),
    ],
)
def test_what_a_route_does_to_the_baseline_too_only_warns(lab, fault, code):
    run = on_a_gpu(lab, {"good": ""}, env=f'{ENV}, ENGINE_FAULT = "{fault}"')
    assert (run.status, code in run.warnings("good")) == (0, True)


def is_up(url):
    try:
        return httpx.get(f"{url}/health", trust_env=False).is_success
    except httpx.TransportError:
        return False


def test_no_route_is_sent_to_an_attached_server(lab):
    ports, log = [free_port(), free_port()], lab.folder / "attached.log"
    flags = ["--speculative-config", '{"num_speculative_tokens": 3}'], []
    with log.open("w") as output:
        commands = (
            [*SERVER, "--port", str(p), "--max-model-len", "512", *f] for p, f in zip(ports, flags, strict=True)
        )
        servers = [subprocess.Popen(command, stdout=output) for command in commands]
    try:
        url, baseline_url = urls = [f"http://127.0.0.1:{port}" for port in ports]
        wait_for(lambda: all(map(is_up, urls)))
        run = lab.run(
            matrix=f"""
profile = "quick"
device = "cpu"
{ONE_WORKLOAD}
engines.vllm = {{ url = "{url}", baseline_url = "{baseline_url}" }}
models.m = {{ path = "served-elsewhere", env.VLLM_SERVER_DEV_MODE = 1 }}
drafts.d = {{ method = "mtp", k = 3 }}
{only("state")}
"""
        )
    finally:
        for server in servers:
            server.kill()
            server.wait()
    result = run.result("d", "state")
    assert (result["verdict"], "state change" in log.read_text()) == ("pass", False)
    assert any("attached" in gap for gap in result["left_out"])
