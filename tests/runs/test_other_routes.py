"""Other routes and inputs, models that think, and rare faults in tool chats, on the toy writer."""

import json
import subprocess
import sys

import pytest
from harness import FAKES, ONE_WORKLOAD, Lab, codes, fault, is_up, only, toy_matrix, wait_for

from specconform.launchers.network import free_port

WRITER = [sys.executable, "-S", str(FAKES / "toy_writer.py")]
CHECKS = ("streaming", "structured")
HABITS = {
    "toy": "adapters",
    "plain": "no_responses no_messages image_refused sheds_a_stream",
    "thinker": "thinking_switch long_thoughts",
}
# draft -> its engine, its faults, and the codes of `streaming`
DRAFTS = {
    "good": ("toy", "", []),
    "failing": (
        "toy",
        "no_responses image_refused lora_refused messages_cuts_arguments",
        [
            *("request_failed.responses_route", "request_failed.image", "request_failed.lora"),
            "stream_mismatch.messages_route",
        ],
    ),
    "garbled": (
        "toy",
        "image_garbled lora_ignored sheds_a_stream",
        ["request_failed", "wrong_reply.image", "ignored_input.lora"],
    ),
    "ignoring": (
        "toy",
        "image_ignored lora_garbled lora_unlisted no_messages",
        ["request_failed.messages_route", "request_failed.lora", "wrong_reply.lora", "ignored_input.image"],
    ),
    "fading": ("toy", "image_fades lora_fades", ["wrong_reply.image", "wrong_reply.lora"]),
    "refusing": ("toy", "refuses_chats", ["request_failed"]),
    "lacking": ("plain", "", []),
    "thinking": ("thinker", "", []),
    "losing": ("thinker", "lost_reasoning doubled_brace", ["stream_mismatch.reasoning"]),
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    drafts = {name: f'{fault(faults)}\nengines = ["{engine}"]' for name, (engine, faults, _) in DRAFTS.items()}
    tables = (
        f'[engines.{name}]\nkind = "llamacpp"\ncommand = {json.dumps(WRITER)}\ncontext = 512\nenv.HABITS = "{habits}"'
        for name, habits in HABITS.items()
        if name != "toy"
    )
    options = {"command": WRITER, "engine": "context = 512", "env": f'HABITS = "{HABITS["toy"]}"', "checks": CHECKS}
    return Lab(tmp_path_factory.mktemp("routes")).run(matrix=toy_matrix(*tables, drafts=drafts, **options))


def evidence(run, draft, check):
    (path,) = run.folder.glob(f"servers/*-{draft}-k3/{check}.json")
    return json.loads(path.read_text())["evidence"]


@pytest.mark.parametrize("draft", DRAFTS)
def test_each_fault_has_its_own_code(run, draft):
    result, expected = run.result(draft, "streaming"), DRAFTS[draft][2]
    assert (result["verdict"], codes(result)) == ("fail" if expected else "pass", expected)


def test_a_healthy_server_is_tested_on_every_route_and_input(run):
    topics = {each["question"]["topic"] for each in evidence(run, "good", "streaming")["comparisons"]}
    routes = {f"/v1/{route}{tools}" for route in ("responses", "messages") for tools in ("", " with tools")}
    adapters = {f"the LoRA adapter '{name}.gguf'" for name in ("0:legal", "1:medical")}
    assert topics == {"completions", "chat", "tool calls", "images", *routes, *adapters}
    result = run.result("good", "streaming")
    assert (result.get("left_out"), result["figures"]["equal"]) == (None, result["figures"]["requests"])
    assert result["exercised"]["routes"] == ["/v1/chat/completions", "/v1/completions", "/v1/messages", "/v1/responses"]


def test_a_server_whose_cache_may_hold_an_adapters_prefix_is_booted_again(run):
    def boots(draft):
        (path,) = run.folder.glob(f"servers/*-{draft}-k3/server.json")
        return len(json.loads(path.read_text())["boots"])

    assert (boots("good"), boots("lacking")) == (2, 1)
    chosen = ["adapter" in each["question"] for each in evidence(run, "good", "streaming")["comparisons"]]
    assert chosen == sorted(chosen) and set(chosen) == {False, True}


def test_an_attached_server_with_such_a_cache_gets_no_request_that_chooses_an_adapter(lab):
    ports, arms = (free_port(), free_port()), (["--spec-draft-n-max", "3"], [])
    commands = ([*WRITER, "--port", str(port), *flags] for port, flags in zip(ports, arms, strict=True))
    servers = [subprocess.Popen(command, env={"HABITS": "adapters"}) for command in commands]
    urls = [f"http://127.0.0.1:{port}" for port in ports]
    matrix = f"""profile = "quick"\n{ONE_WORKLOAD}
engines.llamacpp = {{ url = "{urls[0]}", baseline_url = "{urls[1]}" }}
models.m.path = "served-elsewhere"
drafts.d = {{ method = "draft", model = "served-elsewhere", k = 3 }}
{only("streaming")}"""
    try:
        wait_for(lambda: all(map(is_up, urls)))
        run = lab.run(matrix=matrix)
    finally:
        for server in servers:
            server.kill()
            server.wait()
    result, sent = run.result("d", "streaming"), evidence(run, "d", "streaming")
    assert (result["verdict"], [each.partition(" (")[0] for each in result["left_out"]]) == ("pass", ["LoRA adapters"])
    assert {each["question"].get("adapter") for each in sent["comparisons"] + sent["answers"]} == {None}


def test_what_neither_arm_serves_is_left_out_and_named(run):
    left_out = run.result("lacking", "streaming")["left_out"]
    assert [each.partition(" (")[0] for each in left_out] == ["/v1/responses", "/v1/messages", "images"]


def test_a_request_that_fails_in_a_batch_on_both_arms_only_warns(run):
    assert codes(run.result("lacking", "streaming"), "both") == ["request_failed"]


def test_chats_that_only_the_speculative_server_refuses_fail_structured_too(run):
    assert codes(run.result("refusing", "structured")) == ["request_failed"]


def test_most_requests_go_without_thinking_and_faults_at_its_end_are_still_found(run):
    pairs, documents = evidence(run, "thinking", "streaming")["comparisons"], evidence(run, "thinking", "structured")
    thoughtful = [each["question"]["topic"] for each in pairs if each["whole"][0].get("reasoning")]
    assert sorted(thoughtful) == ["/v1/messages with tools", "/v1/responses with tools", "chat", "chat", "tool calls"]
    assert sum(bool(each["answer"].get("reasoning")) for each in documents["documents"]) == 5
    assert run.result("thinking", "structured")["verdict"] == "pass"
    assert "invalid_json.after_reasoning" in codes(run.result("losing", "structured"))


@pytest.mark.extended
def test_garbage_is_found_on_a_model_that_always_thinks(lab):
    options = {"command": WRITER, "engine": "context = 512", "checks": ["streaming"]}
    env = 'HABITS = "long_thoughts no_responses no_messages"'
    run = lab.run(matrix=toy_matrix(drafts={"garbled": fault("image_garbled")}, env=env, **options))
    assert codes(run.result("garbled", "streaming")) == ["wrong_reply.image"]


@pytest.mark.parametrize(("every", "chats"), [(12, 32), pytest.param(400, 500, marks=pytest.mark.slow)])
def test_a_soak_finds_the_rare_chat_that_ends_before_its_call(lab, every, chats):
    drafts = {"good": "", "losing": f'env.LOST_CALL_EVERY = "{every}"'}
    table = f"[checks.soak]\nseconds = 0.01\ntool_chats = {chats}"
    run = lab.run(matrix=toy_matrix(table, drafts=drafts, command=WRITER, engine="context = 512", checks=()))
    good, losing = run.result("good", "soak"), run.result("losing", "soak")
    assert (codes(good), good["figures"]["tool_calls"]) == ([], good["figures"]["tool_chats"])
    assert good["figures"]["tool_chats"] >= chats
    assert (losing["verdict"], codes(losing)) == ("fail", ["missing_tool_call.under_load"])
    assert losing["findings"][0]["count"] == 5
