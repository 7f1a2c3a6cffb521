"""A batch file's settings reach a real llama-server, as a proxy in front of it sees them."""

import json

import pytest
from harness import only

pytestmark = [pytest.mark.engine, pytest.mark.extended]

SAMPLED = {"temperature": 0.7, "top_p": 0.8, "chat_template_kwargs": {"enable_thinking": False}}
FORMATTED = SAMPLED | {"response_format": {"type": "json_object"}, "reasoning_effort": "low", "max_tokens": 11}
WORKLOADS = """
workloads.chat = { path = "plain.jsonl", row_settings = true, turns = 2, requests = 4 }
workloads.tools = { path = "formatted.jsonl", row_settings = true, requests = 4 }
workloads.code.enabled = false
workloads.reasoning.enabled = false
drafts.self = { method = "draft", model = "$MODEL", quant = "q8_0", k = 3, env = { FAULT = "tapped", WIRE = "wire" } }
checks.acceptance.min_length = 1
"""


def test_a_batch_files_settings_are_seen_on_the_wire(lab, real_matrix):
    for name, settings in ("plain", SAMPLED | {"max_tokens": 9}), ("formatted", FORMATTED):
        asked = ([{"role": "user", "content": f"Where is order {number}? Answer in JSON."}] for number in range(20))
        rows = (
            {"url": "/v1/chat/completions", "body": {"model": "prod", "messages": each} | settings} for each in asked
        )
        (lab.folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    run = lab.run("-k", "acceptance", matrix=real_matrix(WORKLOADS, proxied=True) + only("acceptance"))
    assert [each["verdict"] for each in run.results(check="acceptance")] == ["pass", "pass"]

    wire = [json.loads(line) for line in (lab.folder / "wire").read_text().splitlines()]
    native, chats = (
        [body for body in wire if body["path"] == path] for path in ("/completion", "/v1/chat/completions")
    )
    assert {(body["temperature"], body["top_p"], body["n_predict"]) for body in native} == {(0.7, 0.8, 9)}
    assert len(chats) >= 4
    assert all(body.items() >= FORMATTED.items() for body in chats)
    rendered = [
        body for body in wire if body["path"] == "/apply-template" and "order" in body["messages"][0]["content"]
    ]
    assert {json.dumps(body["chat_template_kwargs"]) for body in rendered} == {'{"enable_thinking": false}'}
    assert {len(body["messages"]) for body in rendered} == {1, 3}

    stored = json.loads((run.folder / "servers/llamacpp-q8-self-k3/acceptance.json").read_text())
    for wave in stored["evidence"]["samples"][0]["waves"]:
        first, second = wave["replies"]
        assert first["prompt_tokens"] <= wave["cached"] < first["prompt_tokens"] + second["prompt_tokens"]
