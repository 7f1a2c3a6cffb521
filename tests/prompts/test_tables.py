import csv
import gzip
import io
import json

import pyarrow
import pyarrow.parquet
import pytest

from specconform._base.errors import InputError

TEXTS = ['Is "pier 2" open, or shut?', "Two lines:\n\nand; a\ttab", "Wo liegt die Fähre?"]
ROWS = [{"id": number, "prompt": text, "temperature": 0.5, "max_tokens": 90} for number, text in enumerate(TEXTS)]


def delimited(rows, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def parquet(rows):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), file, row_group_size=2)
    return file.getvalue()


def contents(pool):
    return {prompt.messages[-1]["content"] for prompt in pool.prompts}


SAVED = {
    "a.csv": delimited(ROWS),
    "a.tsv": delimited(ROWS, delimiter="\t"),
    "no-suffix": delimited(ROWS, quoting=csv.QUOTE_ALL),
    "excel.csv": ("sep=;\nExport, March;;;\n;;;\n" + delimited(ROWS, delimiter=";")).encode("utf-16"),
    "windows.csv": delimited(ROWS, lineterminator="\n").replace("\n", "\r\n"),
    "joined.csv.gz": gzip.compress((delimited(ROWS[:1]) + delimited(ROWS[1:])).encode()),
    "a.parquet": parquet(ROWS),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_table_gives_the_prompts_of_the_same_rows_in_json(load, name):
    assert load(SAVED[name], name=name).prompts == load(ROWS).prompts


@pytest.mark.parametrize("save", [delimited, parquet])
@pytest.mark.parametrize("names", [("left", "right"), ("question", "text")])
def test_two_columns_of_text_need_the_key_that_picks_one(load, save, names):
    content = save([{"id": n, names[0]: f"Not this, {n}", names[1]: text} for n, text in enumerate(TEXTS)])
    for name in "a.csv", "a.txt":
        with pytest.raises(InputError, match=rf"'{names[0]}' or '{names[1]}'.*column = "):
            load(content, name=name)
    assert contents(load(content, column=names[0].upper())) == {f"Not this, {n}" for n in range(3)}
    with pytest.raises(InputError, match="no column 'lfet'"):
        load(content, name="a.csv", column="lfet")


@pytest.mark.parametrize("save", [delimited, parquet])
def test_the_only_column_of_text_is_taken_and_named(load, save):
    pool = load(save([{"Ticket No": "T-1", "day": "2026-01-02 10:00", "Frage": text} for text in TEXTS]), name="a.csv")
    assert (contents(pool), pool.label) == (set(TEXTS), "a.csv (column frage)")


@pytest.mark.parametrize("header", ["", "prompt\n", "Anfrage\n"])
def test_one_column_keeps_its_commas_and_loses_its_header(load, header):
    lines = "Where is it, and when?\nIs it late, or lost?\n"
    assert load(header + lines, name="a.csv").prompts == load(lines).prompts


def test_columns_without_a_header_are_not_sent_as_lines(load):
    with pytest.raises(InputError, match="no header"):
        load("1,Where is it?\n2,Is it late?\n", name="a.csv")


def test_messages_are_read_from_structs_and_from_json_text(load):
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    answered = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "3", "tool_call_id": "c"}]
    chats = [[{"role": "user", "content": text}, *answered] for text in TEXTS]
    wanted = load([{"messages": chat} for chat in chats]).prompts
    assert load(parquet([{"messages": chat} for chat in chats])).prompts == wanted
    for column in "messages", "dialog":
        assert load(delimited([{"no": 1, column: json.dumps(chat)} for chat in chats])).prompts == wanted


def test_the_key_column_picks_a_field_of_json_rows_too(load):
    assert contents(load([{"prompt": "No", "query": "Yes"}], column="query")) == {"Yes"}
    with pytest.raises(InputError, match="column"):
        load("Plain text has none.\n", column="query")


def speed_bench(*turns):
    labels = {"category": "coding", "sub_category": None, "source": "own", "src_id": "1"}
    return parquet([{"question_id": f"q{n}", "turns": each, **labels} for n, each in enumerate(turns)])


def test_speed_bench_is_read_once_prepared_and_refused_before(load):
    pool = load(speed_bench(["Write a parser.", "Now test it."]))
    assert [(each.id, each.later_turns) for each in pool.prompts] == [("q0", ("Now test it.",))]
    assert pool.label == "set.dat (SPEED-Bench format)"
    placeholder = "FULL BENCHMARK DATA SHOULD BE FETCHED FROM THE SOURCE USING SPECDEC_BENCH\n\n{article}"
    for turns in [placeholder], ["Hi", placeholder]:
        with pytest.raises(InputError, match=r"row 2: .*prepare_data\.py"):
            load(speed_bench(["Write a parser."], turns))


def test_parquet_cut_anywhere_is_refused(load):
    whole = parquet(ROWS)
    for end in range(4, len(whole), 97):
        with pytest.raises(InputError, match="Parquet"):
            load(whole[:end])
