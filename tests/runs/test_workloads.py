"""Workloads as they are served: their settings, their turns, their thinking and their lengths."""

import csv
import json
import sys

import pytest
from harness import FAKES, Lab, codes, only

OTHERS_OFF = "".join(f"workloads.{name}.enabled = false\n" for name in ("chat", "reasoning", "code", "tools"))
SYSTEM = {"role": "system", "content": "Follow the shop's policy."}


def matrix(workloads, drafts, checks, env="", tables=""):
    text = f"""
profile = "quick"
{workloads}
engines.vllm = {{ command = {json.dumps([sys.executable, str(FAKES / "traffic_server.py")])}, env = {{ {env} }} }}
models.m.path = "weights"
"""
    for name, own in drafts.items():
        text += f'drafts.{name} = {{ method = "mtp", k = 3, env = {{ WIRE = "{name}.wire", {own} }} }}\n'.replace(
            ",  }", " }"
        )
    return text + tables + only(*checks)


def lab_in(tmp_path_factory, **files):
    lab = Lab(tmp_path_factory.mktemp("workloads"))
    (lab.folder / "weights").mkdir()
    lab.env["FAKE_GPUS"] = "1"
    for name, row in files.items():
        (lab.folder / f"{name}.jsonl").write_text("\n".join(json.dumps(row(number)) for number in range(60)))
    return lab


def result(run, draft, check, workload):
    own = (each for each in run.verdict["results"] if each["figures"] or each["level"] == "gate")
    return next(r for r in own if (r["case"], r["check"], r.get("workload")) == (f"vllm-m-{draft}-k3", check, workload))


def wire(run, name, word=None):
    bodies = map(json.loads, (run.folder.parent / f"{name}.wire").read_text().splitlines())
    return [body for body in bodies if word is None or word in json.dumps(body)]


def asked(words, **more):
    return {"messages": [SYSTEM, {"role": "user", "content": words}]} | more


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    own = {"temperature": 0.55, "top_k": 7, "max_tokens": 21, "stop": ["END"]}
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    lab = lab_in(
        tmp_path_factory,
        rows=lambda n: asked(f"order {n}", **own, chat_template_kwargs={"enable_thinking": False}),
        formats=lambda n: asked(f"FORMAT {n}", response_format={"type": "json_object"}, max_completion_tokens=19),
        images=lambda n: asked([{"type": "text", "text": f"picture {n}"}, image]),
    )
    workloads = """
workloads.rows = { path = "rows.jsonl", requests = 4, row_settings = true, request = { top_k = 9, top_p = 0.8 } }
workloads.refused = { path = "rows.jsonl", requests = 4, request = { temperature = 1, min_p = 0.05 } }
workloads.ignored = { path = "rows.jsonl", requests = 4, output_tokens = 13 }
workloads.formats = { path = "formats.jsonl", requests = 4, row_settings = true }
workloads.images = { path = "images.jsonl", requests = 4, output_tokens = 17 }
"""
    checks, memory = ("acceptance", "speedup", "memory"), "checks.memory.concurrency = 6\n"
    env = 'TEMPLATE = "switch", WIRE = "baseline.wire"'
    return lab.run(matrix=matrix(OTHERS_OFF + workloads, {"good": ""}, checks, env, memory))


@pytest.mark.parametrize("server", ["good", "baseline"])
def test_a_rows_settings_win_over_the_workloads_and_reach_both_arms_as_token_ids(settings, server):
    sent = [body for body in wire(settings, server) if body["max_tokens"] == 21]
    assert {(b["temperature"], b["top_p"], b["top_k"], *b["stop"], b["seed"]) for b in sent} == {
        (0.55, 0.8, 7, "END", -1)
    }
    assert {tuple(body["prompt"][-2:]) for body in sent} == {(1, 2)}  # an empty think block
    ladder = json.loads(next(settings.folder.glob(f"servers/*-{server}*/memory.json")).read_text())["evidence"]
    assert [reply["max_tokens"] for reply in ladder["rungs"][0]["traffic"]["replies"]].count(21) == 8  # of 12
    assert "thinking_share" not in result(settings, "good", "acceptance", "rows")["figures"]


@pytest.mark.parametrize("check", ["acceptance", "speedup"])
def test_without_row_settings_the_result_names_those_that_were_not_sent(settings, check):
    (note,) = result(settings, "good", check, "ignored")["left_out"]
    assert "chat_template_kwargs, max_tokens, stop, temperature, top_k (" in note
    assert {body["temperature"] for body in wire(settings, "good") if body["max_tokens"] == 13} == {0}
    assert not result(settings, "good", check, "rows").get("left_out")


def test_what_token_ids_cannot_stand_for_goes_as_it_is_to_the_chat_route(settings):
    formats, images = wire(settings, "baseline", "FORMAT"), wire(settings, "baseline", "base64,AAAA")
    assert {(b["path"], b["model"], b["response_format"]["type"], b["max_tokens"]) for b in formats} == {
        ("/v1/chat/completions", "served", "json_object", 19)
    }
    assert len(images) == 4
    counted = result(settings, "good", "acceptance", "images")
    assert (counted["verdict"], counted["figures"]["thinking_share"]) == ("pass", 1)
    assert counted["figures"]["prompt_tokens"] > 50  # as the server counted them, with the image


@pytest.mark.parametrize("check", ["acceptance", "speedup"])
def test_a_workload_that_the_server_refuses_is_not_green_and_the_next_is_still_sent(settings, check):
    refused = result(settings, "good", check, "refused")
    assert (refused["verdict"], "min_p is not supported" in refused["summary"], refused["level"]) == (
        "error",
        True,
        "gate",
    )
    assert result(settings, "good", check, "ignored")["figures"]["accepted"] > 0


@pytest.fixture(scope="module")
def thinking(tmp_path_factory):
    drafts = {
        "good": "",
        "blind": 'FAULT = "blind_to_answers blind_when_deep"',
        "always": 'FAULT = "blind_to_answers counts_only_totals", TEMPLATE = "always_thinks"',
        "lonely": 'FAULT = "blind_in_company", TEMPLATE = "plain", PACE = 0.004',
    }
    workloads = "workloads = { chat.enabled = false, code.enabled = false, reasoning.concurrency = 1 }"
    return lab_in(tmp_path_factory).run(matrix=matrix(workloads, drafts, ["acceptance"], 'TEMPLATE = "switch"'))


def test_tool_calls_are_measured_with_thinking_off_and_reasoning_deep_into_it(thinking):
    tools, reasoning = (result(thinking, "good", "acceptance", name)["figures"] for name in ("tools", "reasoning"))
    assert (tools["thinking_share"], "thinking_off_thinking_share" in tools, tools["thinking_off_requests"]) == (
        1,
        False,
        8,
    )
    assert (reasoning["deep_thinking_thinking_share"], reasoning["deep_thinking_requests"]) == (1, 4)
    assert min(tools["thinking_off_length"], reasoning["deep_thinking_length"]) > 3
    assert (thinking.status, thinking.warnings("good")) == (0, [])
    rows = [line.split() for line in thinking.output.partition("acceptance, vllm-m-good-k3")[2].splitlines()[2:6]]
    assert [row[:2] for row in rows] == [
        ["reasoning", "100%"],
        ["reasoning", "deep,"],
        ["tools", "100%"],
        ["tools", "off"],
    ]


def test_a_drafter_that_knows_only_the_opening_of_the_thinking_is_called_out(thinking):
    assert thinking.warnings("blind") == ["low_acceptance.deep_thinking", "low_acceptance.thinking_off"]


def test_a_template_without_a_switch_has_its_block_closed_in_the_prompt(thinking):
    assert thinking.warnings("always") == ["low_acceptance.thinking_off"]


def test_untimed_requests_go_together_where_each_has_its_own_counts(thinking):
    def waves(draft):
        stored = json.loads((thinking.folder / f"servers/vllm-m-{draft}-k3/acceptance.json").read_text())
        return [len(wave["replies"]) for wave in stored["evidence"]["samples"][0]["waves"]]

    assert (waves("good"), waves("always")) == ([1, 1, 1, 1, 4, 2], [1] * 8 + [2])
    assert waves("lonely") == [1] * 10  # it drafts less in company, which says nothing of concurrency 1
    assert result(thinking, "lonely", "acceptance", "tools")["figures"]["length"] > 3


def document(name):
    def row(number):
        turns = [f"{name}{number} " + "page " * 1200, f"SECOND{number}"]
        return {"conversations": [{"from": "human", "value": turn} for turn in turns]}

    return row


@pytest.fixture(scope="module")
def paced(tmp_path_factory):
    workloads = """
workloads.single = { path = "single.jsonl", max_prompt_tokens = 2000, requests = 6, concurrency = 1 }
workloads.talks = { path = "talks.jsonl", max_prompt_tokens = 2000, turns = 4, output_tokens = 24 }
"""
    drafts = {"good": "", "bad": 'FAULT = "loses_hits slow_when_long"'}
    lab = lab_in(tmp_path_factory, single=document("a"), talks=document("b"))
    ladder = "checks.speedup.prompt_lengths = [256, 2100]\n"
    return lab.run(matrix=matrix(OTHERS_OFF + workloads, drafts, ["speedup"], "PACE = 0.003", ladder))


@pytest.mark.extended
def test_a_server_that_is_faster_on_single_turns_but_loses_half_its_cache_hits_is_slower_in_conversations(paced):
    verdicts = [result(paced, d, "speedup", w)["verdict"] for d in ("good", "bad") for w in ("single", "talks")]
    assert (verdicts, paced.status) == (["pass", "pass", "pass", "fail"], 1)
    slow = result(paced, "bad", "speedup", "talks")["figures"]
    assert slow["cache_hit_rate"] == pytest.approx(slow["baseline_cache_hit_rate"] / 2, abs=0.01)
    assert slow["baseline_cache_hit_rate"] > 0.7
    assert slow["ttft_speedup"] < 1 < slow["decode_speedup"]
    assert ("lost_cache_hits" in paced.warnings("bad"), paced.warnings("good")) == (True, [])
    with (paced.folder / "serving.csv").open() as file:
        hits = [float(row["cache_hit_rate"]) for row in csv.DictReader(file) if row["workload"] == "talks"]
    assert hits[2:] == [slow["cache_hit_rate"], slow["baseline_cache_hit_rate"]]


@pytest.mark.extended
def test_a_server_that_is_slow_only_on_long_prompts_is_reported_by_length(paced):
    good, bad = (result(paced, draft, "speedup", "single")["figures"] for draft in ("good", "bad"))
    assert bad["at_2100_ttft_speedup"] < 0.5 < good["at_2100_ttft_speedup"]
    assert bad["at_2100_decode_speedup"] < 0.5 < 1 < min(bad["at_256_decode_speedup"], good["at_2100_decode_speedup"])
    assert "low_speedup.long_prompt" in paced.warnings("bad")
    assert "2,100" in paced.output.partition("speed-up, vllm-m-bad-k3")[2]


@pytest.mark.slow
def test_a_crash_on_the_long_prompts_fails_their_test_and_no_other(tmp_path_factory):
    workloads = "workloads = { chat.concurrency = 1, code.enabled = false, tools.enabled = false }"
    ladder, drafts = "checks.speedup.prompt_lengths = [2100, 9000]\n", {"bad": 'FAULT = "crashes_when_long"'}
    run = lab_in(tmp_path_factory).run(matrix=matrix(workloads, drafts, ["speedup"], "PACE = 0.002", ladder))
    chat, reasoning = (result(run, "bad", "speedup", name) for name in ("chat", "reasoning"))
    assert (codes(chat), chat["level"], reasoning["verdict"]) == (["crash"], "gate", "pass")
