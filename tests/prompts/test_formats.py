import re
from dataclasses import replace
from pathlib import Path

import pytest

from specconform._prompts import Prompt

SAMPLES = Path(__file__).resolve().parents[3] / "shared" / "data"
needs_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="the public samples in ../shared/data are absent")

HI = {"role": "user", "content": "Hi"}


def turns(*speakers_and_texts):
    return [{"from": who, "value": text} for who, text in speakers_and_texts]


@pytest.mark.parametrize(
    ("row", "name"),
    [
        ({"id": "7", "conversations": turns(("gpt", "So"), ("human", "Hi"), ("gpt", "A"), ("human", "B"))}, "ShareGPT"),
        ({"id": "7", "conversations": turns(("human", "Hi"))}, "ShareGPT"),
        ({"ID": "7", "Conversations": [{"From": "HUMAN", "Value": "Hi"}]}, "ShareGPT"),
        ({"id": 7, "messages": [HI, {"role": "assistant", "content": "Hello"}]}, "OpenAI chat"),
        ({"id": 7, "messages": [{"role": "User", "content": [{"type": "text", "text": "Hi"}]}]}, "OpenAI chat"),
        ({"custom_id": "7", "body": {"model": "m", "messages": [HI]}}, "OpenAI chat"),
        ({"id": 7, "question": "Hi", "answer": "So\n#### 3"}, "GSM8K"),
        ({"unique_id": "7", "problem": "Hi", "level": 5}, "MATH"),
        ({"question_id": 7.0, "category": "writing", "turns": ["Hi", "Again"]}, "MT-Bench"),
        ({"prompt_id": 7, "prompt": ["Hi", "Again"]}, "MT-Bench"),
        ({"question_id": 7, "category": "rag", "turns": ["Hi"]}, "Spec-Bench"),
        ({"id": "7", "question": [[HI], [{"role": "user", "content": "Again"}]], "function": []}, "BFCL"),
        ({"id": "7", "prompt": "Hi", "messages": None}, "prompt"),
    ],
)
def test_a_chat_format_gives_the_first_request(load, row, name):
    pool = load([row])
    assert [replace(prompt, later_turns=()) for prompt in pool.prompts] == [Prompt("7", messages=(HI,))]
    assert (pool.label, pool.model_written) == (f"set.dat ({name} format)", False)


@pytest.mark.parametrize(
    "row", [{"task_id": "x/1", "prompt": " f:\n", "entry_point": "f"}, {"id": "x/1", "text": " f:\n"}]
)
def test_raw_text_keeps_its_white_space(load, row):
    assert load([row]).prompts == (Prompt("x/1", text=" f:\n"),)


@pytest.mark.parametrize(
    "line",
    ["[Urgent] help", "{name} is late", 'Fix {"text": "a"} please', "[1] is cited", "a\u2028b", "red, " * 60 + "or?"],
)
def test_a_line_of_plain_text_is_one_chat_prompt(load, line):
    pool = load(f"{line}\n\n  Hi \n")
    assert {prompt.messages[0]["content"] for prompt in pool.prompts} == {line, "Hi"}
    assert pool.label == "set.dat (plain text)"


def test_a_conversation_keeps_its_history(load):
    call = {"id": "c", "type": "function", "function": {"name": "a.b", "arguments": {"x": 1}}}
    result = {"role": "tool", "content": "3", "tool_call_id": "c"}
    history = [{"role": "developer", "content": "S"}, HI, {"role": "assistant", "content": None, "tool_calls": [call]}]
    (prompt,) = load([{"messages": [*history, result, {"role": "assistant", "content": "It is 3"}]}]).prompts
    sent_call = {**call, "function": {"name": "a_b", "arguments": '{"x": 1}'}}
    assert prompt.messages == (
        {"role": "system", "content": "S"},
        HI,
        {"role": "assistant", "content": "", "tool_calls": [sent_call]},
        result,
    )


def test_rows_without_a_prompt_are_left_out_and_counted(load):
    said = []
    rows = [
        {"conversations": []},
        {"conversations": turns(("gpt", "So"))},
        {"conversations": turns(("human", " "))},
        {"conversations": turns(("humna", "First"), ("human", "Second"))},
        {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]},
        {"prompt": "Hi"},
    ]
    assert [prompt.messages for prompt in load(rows, progress=said.append).prompts] == [(HI,)]
    assert "2 without a user turn, 1 empty, 1 with a speaker who is neither human nor gpt, 1 with an image" in said[-1]


def test_bfcl_tools_become_json_schema(load):
    properties = {
        "type": {"type": "tuple", "items": {"type": "float"}, "optional": True},
        "Extra": {"type": "any", "default": {"type": "dict"}},
    }
    function = {"name": "geo.area", "description": "D", "parameters": {"type": "dict", "properties": properties}}
    (prompt,) = load([{"question": [[HI]], "function": [function]}]).prompts
    expected = {"type": {"type": "array", "items": {"type": "number"}}, "Extra": {"default": {"type": "dict"}}}
    parameters = {"type": "object", "properties": expected}
    assert prompt.tools == (
        {"type": "function", "function": {"name": "geo_area", "description": "D", "parameters": parameters}},
    )


@needs_samples
@pytest.mark.parametrize(
    ("file", "name", "usable"),
    [
        ("sharegpt_v3_sample.json", "ShareGPT", 134),
        ("gsm8k_test.jsonl", "GSM8K", 200),
        ("math500_level5.jsonl", "MATH", 134),
        ("HumanEval.jsonl.gz", "HumanEval", 164),
        ("mt_bench_question.jsonl", "MT-Bench", 80),
        ("spec_bench_question.jsonl", "Spec-Bench", 160),
        ("BFCL_v4_simple_python.json", "BFCL", 150),
    ],
)
def test_public_samples_load(load, file, name, usable):
    pool = load(SAMPLES / file)
    assert (pool.label, pool.usable) == (f"{file} ({name} format)", usable)
    assert len({prompt.id for prompt in pool.prompts}) == usable


@needs_samples
def test_every_real_bfcl_tool_has_a_valid_name_and_types(load):
    tools = [
        tool["function"] for prompt in load(SAMPLES / "BFCL_v4_simple_python.json").prompts for tool in prompt.tools
    ]
    assert all(re.fullmatch(r"[\w-]{1,64}", tool["name"]) for tool in tools)
    types = set(re.findall(r"'type': '(\w+)'", str(tools)))
    assert types == {"object", "array", "string", "integer", "number", "boolean"}
