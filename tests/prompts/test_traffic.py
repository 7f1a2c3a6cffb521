"""Requests as operators log them. The rows are model-written."""

import json
from unittest import mock

import pytest

from specconform._prompts import memo, pool

ASK = {"role": "user", "content": "Is the ferry late?"}
SYSTEM = {"role": "system", "content": "You run a harbour."}
SCHEMA = {"type": "object", "properties": {"pier": {"type": "string"}, "day": {"type": "string"}}}
TOOL = {"type": "function", "function": {"name": "timetable", "description": "", "parameters": SCHEMA}}
CALL = {"id": "c", "type": "function", "function": {"name": "timetable", "arguments": '{"pier": "2"}'}}
HISTORY = (
    *(SYSTEM, ASK),
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "content": "on time", "tool_call_id": "c"},
)
SETTINGS = {"temperature": 0.6, "tool_choice": "required", "stop": ["END"]}
CHAT = {"model": "m", "stream": True, "messages": HISTORY, "tools": [TOOL], "max_completion_tokens": 700, **SETTINGS}
ANTHROPIC = {
    "model": "m",
    "system": [{"type": "text", "text": SYSTEM["content"]}],
    "messages": [
        ASK,
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "c", "name": "timetable", "input": {"pier": "2"}}],
        },
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "on time"}]},
    ],
    "tools": [{"name": "timetable", "input_schema": SCHEMA}],
    "max_tokens": 700.0,
    "temperature": 0.6,
    "tool_choice": {"type": "any"},
    "stop_sequences": ["END"],
}
RESPONSES = {
    "model": "m",
    "instructions": SYSTEM["content"],
    "input": [
        {"role": "user", "content": [{"type": "input_text", "text": ASK["content"]}]},
        {"type": "reasoning"},
        {"type": "function_call", "id": "fc", "call_id": "c", **CALL["function"]},
        {"type": "function_call_output", "call_id": "c", "output": "on time"},
    ],
    "tools": [{"type": "function", "name": "timetable", "parameters": SCHEMA}],
    "max_output_tokens": 700,
    "text": {"format": {"type": "text"}},
    **SETTINGS,
}


@pytest.mark.parametrize(
    "row",
    [
        CHAT | {"latency": 0.3},
        {"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": CHAT},
        {"ts": 1, "status": 200, "request": CHAT, "response": {}},
        {"request": {"path": "/v1/chat/completions", "body": json.dumps(CHAT)}},
        ANTHROPIC,
        {"custom_id": "a", "params": ANTHROPIC},
        RESPONSES,
        {"url": "/v1/responses", "body": RESPONSES},
    ],
)
def test_one_request_reads_the_same_in_every_api_and_log(load, row):
    (prompt,) = load([row]).prompts
    assert (prompt.messages, prompt.tools, prompt.settings, prompt.max_tokens) == (HISTORY, (TOOL,), SETTINGS, 700)


def test_an_engines_own_keys_count_only_in_what_is_surely_a_request(load):
    body = {"messages": [ASK], "typical_p": 0.9, "extra_body": {"top_k": 20}, "max_tokens": -1}
    wrapped, bare = (load([row]).prompts[0] for row in ({"body": body, "status": 200}, body))
    assert (wrapped.settings, bare.settings, bare.max_tokens) == ({"typical_p": 0.9, "top_k": 20}, {"top_k": 20}, None)
    assert wrapped.id == bare.id == load([{"messages": [ASK]}]).prompts[0].id


def test_a_row_that_is_sent_as_served_keeps_its_tools_order_and_its_reasoning(load):
    thought = {"role": "assistant", "content": "No.", "reasoning_content": "Look at the clock."}
    row = {"messages": [ASK, thought, ASK], "tools": [TOOL]}
    usual, verbatim = (load([row], verbatim=verbatim).prompts[0] for verbatim in (False, True))
    assert [list(each.tools[0]["function"]["parameters"]["properties"]) for each in (usual, verbatim)] == [
        ["day", "pier"],
        ["pier", "day"],
    ]
    assert ("reasoning_content" in usual.messages[1], verbatim.messages[1]) == (False, thought)


@pytest.mark.parametrize(
    "row",
    [
        {"url": "/v1/completions", "body": {"prompt": "def f():\n  "}},
        {"request": {"model": "m", "prompt": ["def f():\n  "]}},
    ],
)
def test_a_request_to_the_completions_route_is_raw_text(load, row):
    assert [prompt.text for prompt in load([row]).prompts] == ["def f():\n  "]


@pytest.mark.parametrize(("given", "content"), [("", "Sum up."), ("A text.", "Sum up.\n\nA text.")])
def test_an_alpaca_row_is_its_instruction_and_input_without_the_answer(load, given, content):
    (prompt,) = load([{"instruction": "Sum up.", "input": given, "output": "x", "text": "Sum up. x"}]).prompts
    assert prompt.messages == ({"role": "user", "content": content},)


def test_a_sharegpt_row_has_its_system_prompt_only_in_conversations(load):
    said = ("system", SYSTEM["content"]), ("human", ASK["content"]), ("gpt", "No"), ("human", "Why?")
    row = {"conversations": [*({"from": who, "value": text} for who, text in said), 7]}
    single, whole = (load([row], conversations=each).prompts[0] for each in (False, True))
    assert (single.messages, whole.messages, whole.later_turns) == ((ASK,), (SYSTEM, ASK), ("Why?",))


URL = "data:image/png;base64,QUJD"


@pytest.mark.parametrize(
    "part",
    [
        {"type": "image_url", "image_url": {"url": URL}},
        {"type": "input_image", "image_url": URL},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "QUJD"}},
    ],
)
def test_an_image_stays_in_its_message(load, part):
    text = {"type": "text", "text": "What is it?"}
    (prompt,) = load([{"messages": [{"role": "user", "content": [text, part]}]}]).prompts
    assert prompt.messages[0]["content"] == [text, {"type": "image_url", "image_url": {"url": URL}}]


def test_a_sample_of_images_ends_before_it_fills_the_memory(load):
    parts = ({"type": "image_url", "image_url": {"url": f"{URL}{n:0900}"}} for n in range(99))
    rows = [{"messages": [{"role": "user", "content": [part]}]} for part in parts]
    with mock.patch.object(pool, "MAX_MEDIA_BYTES", 10_500):
        few, backwards = load(rows), load(rows[::-1])
    assert few.prompts == backwards.prompts == load(rows).prompts[:10]


def test_a_log_holds_other_requests_too(load):
    others = [
        {"url": "/v1/embeddings", "body": {"model": "e", "input": "ferry"}},
        {"path": "/health", "request": None},
        {"body": {"model": "m", "input": "And?", "previous_response_id": "r"}},
        {"body": {"model": "m", "input": "News?", "tools": [{"type": "web_search"}]}},
        {"url": "/v1/completions", "body": {"prompt": [1, 2]}},
    ]
    assert load([{"request": CHAT}, *others]).left_out.startswith("5 of 6 rows left out")


def test_rows_that_were_left_out_are_told_of_when_the_sample_is_cached_too(load, tmp_path):
    path, said = tmp_path / "long.jsonl", []
    path.write_text("".join(json.dumps({"prompt": f"{n} " + "a" * (4000 if n % 5 else 9)}) + "\n" for n in range(400)))
    assert path.stat().st_size > memo.MIN_BYTES
    first, cached = (load(path, max_chars=400, progress=said.append) for _ in range(2))
    assert first == cached and len(said) == 2
    assert all("320 of 400 rows left out" in each and "max_prompt_tokens" in each for each in (*said, cached.left_out))
