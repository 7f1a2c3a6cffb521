"""A run folder that was saved again, edited or cut short."""

import json
import os
import re

import pytest
from evidence import unpack
from hypothesis import given, settings
from hypothesis import strategies as st

from specconform._base.errors import InputError
from specconform._evidence.folder import RunFolder
from specconform.checks._shared.comparison import recorded_matrix
from specconform.checks._shared.spec import all_checks

CASE = "llamacpp-f16-draft-k4"
READERS = {
    "run.json": lambda folder: (recorded_matrix(folder.manifest()).tables(), folder.manifest()),
    "selection.json": RunFolder.selection,
    "verdict.json": RunFolder.verdict,
    f"servers/{CASE}/server.json": lambda folder: folder.server(CASE),
    f"servers/{CASE}/cold_start.json": lambda folder: all_checks()["cold_start"].arms(folder, CASE).speculative,
}
names = st.sampled_from(list(READERS))


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return unpack("llamacpp-healthy", tmp_path_factory.mktemp("stored"))


@pytest.fixture(scope="module")
def read(stored, tmp_path_factory):
    """Reads these bytes as that file of a run."""
    folder = RunFolder(tmp_path_factory.mktemp("edited"))
    (folder.path / "servers" / CASE).mkdir(parents=True)

    def read(name, data):
        (path := folder.path / name).write_bytes(data)
        try:
            return READERS[name](folder)
        finally:
            path.unlink()

    return read


@settings(max_examples=30)
@given(names, st.sampled_from(["utf-8-sig", "utf-16", "utf-16-be"]), st.sampled_from(["\r\n", "\n\n"]), st.booleans())
def test_every_way_of_saving_gives_the_same_run(stored, read, name, encoding, newline, sort_keys):
    text = json.dumps(json.loads((stored / name).read_text()), indent="\t", sort_keys=sort_keys, ensure_ascii=False)
    assert read(name, text.replace("\n", newline).encode(encoding)) == READERS[name](RunFolder(stored))


@settings(max_examples=30)
@given(names, st.floats(0, 1, exclude_max=True))
def test_a_file_cut_anywhere_is_refused_by_name(stored, read, name, share):
    data = (stored / name).read_bytes().strip()
    with pytest.raises(InputError, match=rf"{name}, line \d+: is damaged"):
        read(name, data[: int(share * len(data))])


@given(names, st.integers(0), st.sampled_from(["null", "[]", "{}", '"n/a"', "-1", "NaN", "1e999", "9" * 5000]))
def test_any_edited_value_loads_or_is_refused_by_name(stored, read, name, which, value):
    text = (stored / name).read_text()
    values = list(re.finditer(r'(?<=":)\s*("[^"\\]*"|[\w.]+)', text))
    start, end = values[which % len(values)].span()
    try:
        assert read(name, (text[:start] + value + text[end:]).encode())
    except InputError as error:
        assert name in str(error)


def test_a_file_beyond_the_limits_is_refused(read, tmp_path):
    with pytest.raises(InputError, match=r"run\.json: is damaged: it is nested too deeply"):
        read("run.json", b"[" * 100_000)
    (tmp_path / "run.json").touch()
    os.truncate(tmp_path / "run.json", 2**30 + 1)
    with pytest.raises(InputError, match=r"run\.json: is larger than the limit of 1,073,741,824 bytes"):
        RunFolder(tmp_path).manifest()


def test_a_damaged_selection_stops_a_replay_without_a_traceback(lab):
    (unpack("llamacpp-healthy", lab.folder) / "selection.json").write_text("{")
    run = lab.run("--replay=llamacpp-healthy")
    assert (run.status, run.verdict["verdict"]) == (4, "error")
    assert "selection.json, line 1: is damaged" in run.output
    assert "Traceback" not in run.output
