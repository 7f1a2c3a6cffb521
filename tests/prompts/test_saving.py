"""However a file was saved, it gives the same pool, or else a message that names the place and the cause."""

import gzip
import json
import os
import re
from unittest import mock

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from specconform._base.errors import InputError
from specconform._prompts import rows as reader
from specconform._prompts import source

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)
texts = st.lists(st.text(min_size=1).map("a{}z".format), min_size=1, max_size=5)
LAYOUTS = {
    "lines": lambda rows, **how: "\n\n".join(json.dumps(row, **how) for row in rows),
    "array": lambda rows, **how: json.dumps(rows, **how),
    "indented array": lambda rows, **how: "\n" + json.dumps(rows, indent=2, **how),
    "indented objects": lambda rows, **how: "\n".join(json.dumps(row, indent=2, **how) for row in rows),
}
GOOD = '{"prompt": "Hi"}\n'


def contents(pool):
    return {prompt.messages[0]["content"] for prompt in pool.prompts}


@seeded
@given(
    texts=texts,
    layout=st.sampled_from(list(LAYOUTS)),
    escaped=st.booleans(),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]),
    zipped=st.booleans(),
    chunk=st.integers(4, 300),
)
def test_every_way_of_saving_gives_the_same_pool(load, texts, layout, escaped, newline, encoding, zipped, chunk):
    tools = [{"name": "f", "parameters": {"type": "object", "properties": {"b": {"default": 0.1}, "a": {}}}}]
    rows = [{"prompt": text, "id": number, "tools": tools} for number, text in enumerate(texts)]
    data = LAYOUTS[layout](rows[::-1], ensure_ascii=escaped, sort_keys=True).replace("\n", newline).encode(encoding)
    with mock.patch.object(source, "CHUNK_BYTES", chunk):
        pool = load(gzip.compress(data) if zipped else data)
    assert contents(pool) == set(texts)
    assert pool == load(rows)


@seeded
@example(["\\", "ud83d", "\ude00"], "array", 300)
@given(
    st.lists(st.sampled_from(["\ud83d", "\ude00", "\\", "ud83d", "ude00", '"', " ", "é"]), max_size=12),
    st.sampled_from(list(LAYOUTS)),
    st.integers(4, 40),
)
def test_half_an_emoji_becomes_a_replacement_character(load, pieces, layout, chunk):
    text = "a" * 256 + "".join(pieces)
    with mock.patch.object(source, "CHUNK_BYTES", chunk):
        pool = load(LAYOUTS[layout]([{"prompt": text}]))
    assert contents(pool) == {text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")}


@pytest.mark.parametrize("layout", ["array", "indented array"])
def test_an_array_cut_anywhere_is_refused(load, layout):
    whole = LAYOUTS[layout]([{"id": 1, "prompt": "Hi"}, {"id": 2, "prompt": "Bye"}]).strip()
    for end in range(1, len(whole)):
        with pytest.raises(InputError, match=r"entry \d"):
            load(whole[:end])


def test_json_lines_that_lost_their_start_are_not_plain_text(load):
    for start in range(1, len(GOOD) - 1):
        with pytest.raises(InputError, match=r"line [12]: looks like JSON"):
            load(GOOD[start:] + GOOD)


values = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.sampled_from(["", "user", "assistant", "dict", "[1]"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["role", "content", "type", "name", "function", "properties"]), inner)
    ),
    max_leaves=6,
)


@seeded
@given(st.binary(max_size=30), values)
def test_odd_input_loads_or_gives_a_message(load, noise, value):
    user = {"role": "user", "content": "Hi"}
    rows = [{key: value} for key in ("conversations", "messages", "turns", "question", "prompt", "text", "body")] + [
        {"prompt": "Hi", "id": value, "tools": value},
        {"prompt": "Hi", "tools": [{"name": "f", "parameters": value}]},
        {"messages": [{"role": "assistant", "content": value, "tool_calls": value}, user]},
    ]
    for content in (noise, b'[{"' + noise, b"\x1f\x8b" + noise, *([row] for row in rows)):
        try:
            assert load(content).prompts
        except InputError as error:
            assert "set.dat" in str(error)


BAD = {
    "it is empty": b" \n",
    "of its rows, 1 longer than the limit of 100,000 characters": "a" * 100_001,
    "line 3: is not one whole JSON object: Unterminated string": GOOD + '\r\n{"prompt": "H',
    "line 1: is not one whole JSON object: Expecting property name": "{'prompt': 'Hi'}",
    "line 2: is not one whole JSON object: Expecting value": GOOD + "Hi",
    "line 2: looks like JSON, but the file does not start as JSON (line 1)": "```json\n" + GOOD + "```",
    "entry 2: is not valid JSON": '[{"prompt": "Hi"}, {"prompt": Hi}]',
    "entry 2: the JSON ends too early": '[{"prompt": "Hi"}, {"prompt": ',
    "entry 2: the row should be an object, but is a number": '[{"prompt": "Hi"}, 3]',
    "line 2: has no field that holds a prompt; its fields: 'promt'": GOOD + '{"promt": "Hi"}',
    "line 1: 'prompt' should be a string, but is a number": '{"prompt": 3}',
    "line 1: turn 1 has the role 'usr'; did you mean 'user'?": [{"messages": [{"role": "usr", "content": "Hi"}]}],
    "use the type 'strng'": [{"prompt": "Hi", "tools": [{"name": "f", "parameters": {"type": "strng"}}]}],
    "line 2: is not UTF-8": "Hi\ncafé".encode("cp1252"),
    "entry 2: is not UTF-8": '["Hi", "café au lait"]'.encode("cp1252"),
    "starts as UTF-16 text but is not": GOOD.encode("utf-16")[:-1],
    "line 2: holds NUL bytes": GOOD + "\0" * 9,
    "line 2: has 3 cells, and the header 2": "id,prompt\n1,Hi, you",
    "line 3: is not valid CSV": 'id,prompt\n1,Hi\n2,"Hi\n3,Bye',
    "two columns are called 'prompt'": "prompt,Prompt\nHi,Bye",
    "gzip data is cut short": gzip.compress(GOOD.encode())[:-6],
    "gzip data is damaged": gzip.compress(GOOD.encode())[:-8] + b"12345678",
    "is gzipped twice": gzip.compress(gzip.compress(GOOD.encode())),
    "cannot be read as Parquet": b"PAR1\x15\x04",
    "is a Git LFS pointer": "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
    "is a web page": "\n<!DOCTYPE html><html>",
    "is a zip archive": b"PK\x03\x04",
    "line 1: holds a number that is too long": '{"id": ' + "1" * 5000 + "}",
    "entry 1: holds a number that is too long": '[{"id": ' + "1" * 5000 + "}]",
    "line 1: is nested deeper than the limit of 64": '{"a":' * 100_000,
    "entry 1: is nested deeper than the limit of 64": "[" * 100_000,
    "line 2: is larger than the limit of 8,388,608 bytes": "Hi\n" + "a" * (9 << 20),
    "entry 2: is larger than the limit of 8,388,608 bytes": '["Hi", "' + "a " * (9 << 19) + '"]',
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_names_the_place_and_the_cause(load, message):
    with pytest.raises(InputError, match=rf"set\.dat.*{re.escape(message)}"):
        load(BAD[message])


@pytest.mark.parametrize("layout", ["lines", "array"])
def test_the_limit_on_nesting_is_exact(load, layout):
    def nested(depth):
        return LAYOUTS[layout]([{"prompt": "Hi", "x": json.loads("[" * (depth - 1) + "]" * (depth - 1)), "y": []}])

    assert load(nested(reader.MAX_DEPTH)).usable == 1
    with pytest.raises(InputError, match="nested deeper"):
        load(nested(reader.MAX_DEPTH + 1))


def test_gzip_that_unpacks_beyond_the_limit_is_refused(load, monkeypatch):
    monkeypatch.setattr(source, "MAX_TEXT_BYTES", 1000)
    with pytest.raises(InputError, match="more than the limit of 1,000 bytes"):
        load(gzip.compress(GOOD.encode() * 100))


def test_what_is_not_a_file_is_refused(load, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, message in {"absent": "No such file", ".": "is a folder", "pipe": "is a pipe"}.items():
        with pytest.raises(InputError, match=message):
            load(tmp_path / name)
