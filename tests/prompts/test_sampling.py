import json
import os
import tracemalloc
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from specconform._prompts import files, memo, repetitive

ROWS = [{"prompt": f"Question {number}"} for number in range(50)]


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.sampled_from(["", "a", "b"]), st.integers(0, 30)), min_size=1, max_size=60), st.data())
def test_a_smaller_sample_is_a_prefix_whatever_the_order_of_rows(load, pairs, data):
    rows = [{"id": name, "prompt": f"Question {number}"} for name, number in pairs]
    seed, size = data.draw(st.integers()), data.draw(st.integers(1, 12))
    whole, part = load(rows, seed=seed), load(data.draw(st.permutations(rows)), seed=seed, size=size)
    assert part.prompts == whole.prompts[:size]
    assert part.usable == len({prompt.id for prompt in whole.prompts}) == len({number for _, number in pairs})


def test_the_seed_decides_the_order_but_not_the_ids(load):
    first, second = load(ROWS, seed=1), load(ROWS, seed=2)
    assert first.prompts != second.prompts and first.digest != second.digest
    assert {prompt.id: prompt for prompt in first.prompts} == {prompt.id: prompt for prompt in second.prompts}


def test_the_digest_follows_the_content(load):
    assert load([{"id": 1, "prompt": "Hi"}]).digest != load([{"id": 1, "prompt": "Ho"}]).digest


@pytest.mark.parametrize("own", ["a b", "-x", "$(x)", "a" * 65, ["a"]])
def test_an_id_that_cannot_be_pasted_is_replaced(load, own):
    assert load([{"id": own, "prompt": "Hi"}]).prompts == load([{"prompt": "Hi"}]).prompts


def test_the_length_limit_counts_characters_history_and_tools(load):
    rows = [
        {"id": "fits", "prompt": "é" * 20},
        {"prompt": "a" * 21},
        {"text": "a" * 21},
        {"messages": [{"role": "system", "content": "a" * 11}, {"role": "user", "content": "a" * 10}]},
        {"prompt": "a", "tools": [{"name": "f"}]},
    ]
    pool = load(rows, max_chars=20)
    assert ([prompt.id for prompt in pool.prompts], pool.usable) == (["fits"], 1)


def test_memory_does_not_grow_with_the_file(load, tmp_path):
    path = tmp_path / "large.json"
    path.write_text(json.dumps([{"prompt": f"{number} " + "word " * 2000} for number in range(2000)]))
    load(json.dumps(ROWS))  # so that imports are not counted
    tracemalloc.start()
    try:
        assert load(path, size=10).usable == 2000
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 4
    finally:
        tracemalloc.stop()


@pytest.fixture
def large(tmp_path):
    path = tmp_path / "large.jsonl"
    padding = "\n" + json.dumps({"text": "Go", "note": "a" * memo.MIN_BYTES}) + "\n"
    path.write_text(padding + json.dumps({"prompt": "Old é", "tools": [{"name": "f"}]}) + padding)
    return path


def test_a_large_file_is_read_once_for_each_set_of_options(load, large):
    with mock.patch.object(files, "read_rows", wraps=files.read_rows) as reads:
        assert load(large) == load(large)
        assert reads.call_count == 1
        for option in ({"seed": 1}, {"size": 1}, {"max_chars": 2}):
            load(large, **option)
        assert reads.call_count == 4


def test_a_change_that_keeps_the_size_and_the_date_is_noticed(load, large):
    load(large)
    before = large.stat()
    large.write_text(large.read_text().replace("Old", "New"))
    os.utime(large, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "New é" in str(load(large).prompts)


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-20], lambda data: data.replace(b"Old", b"Odd"), lambda _: b"\xff\n1"],
)
def test_a_damaged_cache_is_ignored(load, large, cache_folder, damage):
    pool = load(large)
    (entry,) = cache_folder.rglob("*.jsonl")
    entry.write_bytes(damage(entry.read_bytes()))
    assert load(large) == pool


def test_an_unwritable_cache_is_ignored(load, large, cache_folder):
    cache_folder.write_text("a file where the folder should be")
    assert load(large).usable == 2


def test_a_repetitive_prompt_starts_its_cycle_a_fifth_time():
    words = repetitive(10**30, seed=1).text.split(" ")
    assert len(set(words[:8])) == 8 and words == words[:8] * 4 + words[:1]
    assert repetitive(5, seed=1) == repetitive(5, seed=1) != repetitive(5, seed=2)


def test_repetitive_prompts_differ_from_the_start_and_are_equally_long():
    prompts = [repetitive(index, seed=3) for index in range(1000)]
    assert len({prompt.text.split()[0] for prompt in prompts[:128]}) == 128
    assert len({tuple(prompt.text.split()[:2]) for prompt in prompts}) == len({prompt.id for prompt in prompts}) == 1000
    assert len({len(prompt.text) for prompt in prompts}) == 1
