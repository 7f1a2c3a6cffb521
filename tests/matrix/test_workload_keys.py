"""The keys that make a workload the operator's own traffic are checked before any boot."""

import json

import pytest
from harness import toy_matrix

from specconform._base.errors import InputError
from specconform._matrix.matrix import Matrix
from specconform._probing.sampler import PromptSampler


def load(folder, keys, row=lambda n: {}):
    rows = ({"messages": [{"role": "user", "content": f"question {n}"}]} | row(n) for n in range(30))
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (folder / "m.toml").write_text(toy_matrix(workloads=f'workloads.own = {{ path = "rows.jsonl", {keys} }}'))
    return PromptSampler(Matrix.load(folder / "m.toml"), print)


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ("request = { temprature = 1 }", "request.temprature"),
        ("request = { top_p = 80 }", "request.top_p"),
        ("request = { top_k = 0.5 }", "request.top_k"),
        ("request = { stop = [1] }", "request.stop"),
        ("request = { logit_bias = { word = 1 } }", "request.logit_bias"),
        ("request = { extra_body = { n = 2 } }", "extra_body.n"),
        ("request = { chat_template_kwargs = { today = 2020-01-01 } }", "request.chat_template_kwargs"),
        ("request = { max_tokens = 9 }, output_tokens = 9", "request.max_tokens"),
        ("turns = 0", "own.turns"),
        ("turns = 2, input_tokens = 100", "own.turns"),
        ("max_prompt_tokens = 100, input_tokens = 100", "own.max_prompt_tokens"),
    ],
)
def test_a_bad_key_is_named(tmp_path, keys, named):
    with pytest.raises(InputError, match=named):
        load(tmp_path, keys)


def test_a_rows_bad_setting_is_refused_only_where_it_would_be_sent(tmp_path):
    def row(number):
        return {"id": f"r{number}", "temperature": -1 if number == 7 else 1}

    assert len(load(tmp_path, 'request = { top_p = "0.8" }', row).pool("own").prompts) == 30
    with pytest.raises(InputError, match="temperature of the row r7"):
        load(tmp_path, "row_settings = true", row).pool("own")


def test_checks_in_token_ids_get_no_row_with_an_image(tmp_path):
    def row(number):
        parts = [{"type": "text", "text": f"picture {number}"}, {"type": "image_url", "image_url": {"url": "data:,"}}]
        return {"messages": [{"role": "user", "content": parts}]} if number % 2 else {}

    sampler = load(tmp_path, "turns = 1", row)
    assert not any(each.has_media for each in (*sampler.numbered(1, "own", range(30)), *sampler.reserved(0, 9)))
    assert sum(each.has_media for each in sampler.for_load(2, "own", 4, range(30))) == 15


def test_a_shared_system_prompt_stays_in_the_prefix_cache_for_conversations(tmp_path):
    def row(number):
        return {"messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": f"q{number}"}]}

    firsts = (load(tmp_path, f"turns = {n}", row).for_load(2, "own", 4, range(1))[0].messages[0] for n in (1, 2))
    assert [message["content"] == "Be brief." for message in firsts] == [False, True]
