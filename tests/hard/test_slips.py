"""A matrix as people type it. `tests/matrix` has the slips that concern one key."""

import copy
import json
import re
import tomllib

import pytest
from harness import ONE_WORKLOAD, toy_matrix
from hypothesis import given, settings
from hypothesis import strategies as st

from specconform._base.errors import InputError
from specconform._runner.options import Options, load_matrix

CLEAN = """\
profile = "quick"
[engines.vllm]
command = ["bin/vllm", "serve"]
args = ["--kv-cache-dtype", "fp8"]
[models.m]
path = "models/m"
context = 4096
[drafts.d]
method = "mtp"
k = [1, 3]
[workloads.code]
concurrency = [1, 4]
[checks.acceptance]
min_rate = 0.66
[checks.memory]
max_peak = "70 GiB"
"""


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    folder = tmp_path_factory.mktemp("matrix")

    def load(text, encoding="utf-8"):
        (folder / "specconform.toml").write_bytes(text.encode(encoding))
        return load_matrix(Options(here=folder))

    return load


@pytest.mark.parametrize(
    ("typed", "count"),
    [("70 GB", 70 * 10**9), ("70gb", 70 * 10**9), ("70 GiB", 70 * 2**30), (" 0.5GIB ", 2**29), ("512 MiB", 2**29)],
)
def test_gb_is_decimal_and_gib_is_binary(load, typed, count):
    assert load(CLEAN.replace("70 GiB", typed)).file.checks.memory.max_peak == count


def test_a_number_may_stand_in_quotes_and_so_come_from_a_variable(load, monkeypatch):
    monkeypatch.setenv("CONTEXT", "4096")
    typed = CLEAN.replace("4096", '"${CONTEXT}"').replace("0.66", '"0.66"').replace("[1, 3]", '["1", 3.0]')
    assert load(typed).tables() == load(CLEAN).tables()


SLIPS = [
    ('"70 GiB"', '"70 G"', "line 16: checks.memory.max_peak: '70 G' is not a size"),
    ('"70 GiB"', f'"{"9" * 400} GB"', "is not a size"),
    ('"70 GiB"', "70 GiB", "line 16, column 15); put text and sizes in quotes"),
    ('"mtp"', "mtp", "line 9, column 10); put text and sizes in quotes"),
    ('"mtp"', "\u201cmtp\u201d", "use straight quotes"),
    ("0.66", "66%", "write a share as 0.66"),
    ("0.66", '"66%"', "line 14: checks.acceptance.min_rate: should be a valid number"),
    ("0.66", "0,66", "write a number as 0.66"),
    ("0.66", "nan", "line 14: checks.acceptance.min_rate: should be a finite number"),
    ("k = [1, 3]", "k = true", "line 10: drafts.d.k: takes a value, not true or false"),
    ("k = [1, 3]", "k = 2.5", "line 10: drafts.d.k[1]: should be a valid integer"),
    ("k = [1, 3]", "k: 3", "write key = value"),
    ("k = [1, 3]", "k =\u00a03", "no-break"),
    ("context = 4096", "chat = False", "in lower case"),
    ("profile", "```toml\nprofile", "Markdown fence"),
    ('dtype", "fp8', "dtype fp8", "line 4: engines.vllm.args[1]: a flag and its value are two entries"),
    ('command = ["bin/vllm", "serve"]', 'url = "http://host:80a"', "line 3: engines.vllm.url: is not an address"),
    ('command = ["bin/vllm", "serve"]', 'url = "host:8000"', "line 3: engines.vllm.url: is not an address"),
    ("models/m", r"models/\u0000", "line 6: models.m.path: holds a NUL"),
    ("4096", "9" * 5000, "a number that is too long"),
    ("4096", "4096\n" + "# filler\n" * 2**17, "larger than the limit of 1,048,576 bytes"),
    ("4096", "4096 #" + "x" * 20_000, "line 7: is longer than the limit of 20,000 characters"),
    ("context", "a." * 9000 + "a", "line 7: is nested more than 12 deep"),
    ("4096", "[" * 11 + "]" * 11, "line 5: models.m: is nested more than 12 deep"),
    ("[1, 3]", f'{list(range(1, 2600))}\n[models.n]\npath = "a/b"', "makes more than 5,000 cases"),
]


@pytest.mark.parametrize(("meant", "typed", "message"), SLIPS, ids=[message[-40:] for *_, message in SLIPS])
def test_a_slip_or_a_crossed_limit_is_named(load, meant, typed, message):
    with pytest.raises(InputError, match=rf"(?s)specconform\.toml.*{re.escape(message)}"):
        load(CLEAN.replace(meant, typed))


def test_a_tilde_that_names_no_user_is_part_of_the_path(load):
    matrix = load(CLEAN.replace("models/m", "~models/m").replace("bin/", "~vllm-bin/"))
    assert matrix.local("~models/m") == matrix.source.path.resolve().parent / "~models/m"


@settings(max_examples=30)
@given(
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]),
    st.sampled_from(["\n", "\r\n", "\r", " \t\n\n", "  # é\n\t"]),
    st.sampled_from([str.lower, str.upper, str.title]),
)
def test_every_way_of_saving_gives_the_same_matrix(load, encoding, newline, case):
    typed = re.sub(r'(?m)^[\w.\[\]]+|"mtp"|"quick"|GiB', lambda word: case(word[0]), CLEAN)
    assert load(typed.replace("\n", newline), encoding).tables() == load(CLEAN).tables()


def places(value, keys=()):
    yield from [keys] if keys else []
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield from places(value[key], (*keys, key))


def inline(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {inline(item)}" for key, item in value.items()) + "}"
    return f"[{', '.join(map(inline, value))}]" if isinstance(value, list) else json.dumps(value, ensure_ascii=False)


TABLES = tomllib.loads(CLEAN)
WORDS = st.sampled_from(["", " ", "~x/y", "*", "[", "${", "--max-model-len", "-tp", "code", "level", "1 GB"])
VALUES = st.recursive(
    WORDS | st.text(max_size=5) | st.booleans() | st.integers() | st.floats(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=3,
)


@settings(max_examples=50)
@given(st.sampled_from(list(places(TABLES))), VALUES)
def test_any_value_anywhere_loads_or_gives_a_message(load, keys, value):
    inner = tables = copy.deepcopy(TABLES)
    for key in keys[:-1]:
        inner = inner[key]
    inner[keys[-1]] = value
    try:
        assert load("\n".join(f"{key} = {inline(table)}" for key, table in tables.items())).cases
    except InputError as error:
        assert "specconform.toml" in str(error)


def test_a_prompt_longer_than_the_context_is_cut_to_fit(lab):
    (lab.folder / "long.txt").write_text("".join(f"{number} {'a ' * 190}\n" for number in range(40)))
    workloads = ONE_WORKLOAD.replace("{", '{ code = { path = "long.txt", output_tokens = 40 },')
    run = lab.run("-k", "acceptance", matrix=toy_matrix(engine="context = 160", workloads=workloads))
    (sample,) = json.loads((run.folder / "servers/toy-m-good-k3/acceptance.json").read_text())["evidence"]["samples"]
    lengths = [reply["prompt_tokens"] for wave in sample["waves"] for reply in wave["replies"]]
    assert run.status == 0
    assert 80 < min(lengths) <= max(lengths) < 160 - 40
