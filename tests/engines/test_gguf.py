"""Which file llama-server is given. The real tests cover converting and quantizing."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from specconform._base.errors import SetupError
from specconform._base.folders import make_once
from specconform._downloads import hub
from specconform.engines.engine import Refusal, Weights
from specconform.engines.llamacpp import weights

FILES = [
    "M-Q4_0.gguf",
    "M-Q4_K_M.gguf",
    "M-IQ4_K_M.gguf",
    "M-Q8_0-00001-of-00002.gguf",
    "M-Q8_0-00002-of-00002.gguf",
    "mmproj-Q4_0.gguf",
]


@pytest.fixture
def repository(tmp_path, monkeypatch):
    def download(repo, revision, files, progress, to):
        to.mkdir()
        for name in files:
            (to / name).write_text(name)

    monkeypatch.setenv("SPECCONFORM_CACHE", str(tmp_path))
    monkeypatch.setattr(hub, "download", download)
    return lambda names: monkeypatch.setattr(hub, "files_of", lambda *_: names)


def test_the_quant_picks_one_model_of_a_folder_with_all_its_parts(tmp_path):
    for name in FILES:
        (tmp_path / name).touch()
    picked = {quant: weights.location(Weights(tmp_path, quant=quant)) for quant in ("q4_0", "q4_k_m", "q8_0")}
    assert [path.name for path in picked.values()] == [FILES[0], FILES[1], FILES[3]]
    assert [path.name for path in weights.parts_of(picked["q8_0"])] == FILES[3:5]
    for quant in None, "q5_0":
        with pytest.raises(Refusal, match="quant must pick one GGUF"):
            weights.check(Weights(tmp_path, quant=quant), "models")


BESIDE = [
    "M-Q8_0.gguf",
    "mtp-M-Q8_0.gguf",
    "mtp-M-Q4_0.gguf",
    "M-dflash-Q8_0.gguf",
    "imatrix_v2.gguf",
    "M.imatrix.gguf",
]


@pytest.mark.parametrize(
    ("names", "method", "quant", "picked"),
    [
        (BESIDE, None, "q8_0", "M-Q8_0.gguf"),
        (BESIDE, None, None, "M-Q8_0.gguf"),
        (BESIDE, None, "q4_0", None),
        (BESIDE, "draft", "q8_0", "M-Q8_0.gguf"),
        (BESIDE, "mtp", "q8_0", "mtp-M-Q8_0.gguf"),
        (BESIDE, "dflash", None, "M-dflash-Q8_0.gguf"),
        (["mtp-M-Q8_0.gguf"], None, "q8_0", None),
        (["head-Q8_0.gguf"], "eagle3", "q8_0", "head-Q8_0.gguf"),
        (["m-mtp-q8_0.gguf", "m-mtp-q4_0.gguf"], None, "q4_0", "m-mtp-q4_0.gguf"),
        (["M-Q8_0.gguf", "M-imatrix-IQ2_M.gguf"], None, "iq2_m", "M-imatrix-IQ2_M.gguf"),
    ],
)
def test_a_target_and_the_drafters_beside_it_are_told_apart(tmp_path, names, method, quant, picked):
    for name in names:
        (tmp_path / name).touch()
    wanted = Weights(tmp_path, quant=quant, _method=method)
    if picked:
        assert weights.location(wanted).name == picked
    else:
        with pytest.raises(Refusal):
            weights.check(wanted, "models")


def test_a_drafter_from_the_repository_and_quant_of_its_target_is_a_file_of_its_own(repository):
    repository(BESIDE)
    pair = [Weights("maker/M-GGUF", quant="q8_0", _method=method) for method in (None, "mtp")]
    for wanted in pair:
        weights.provide(wanted, None, print)
    assert [weights.location(wanted).read_text() for wanted in pair] == BESIDE[:2]


@pytest.mark.parametrize(("quant", "fetched"), [("q4_0", FILES[:1]), ("q8_0", FILES[3:5])])
def test_only_that_quant_of_a_repository_is_fetched(repository, quant, fetched):
    repository(FILES)
    wanted = Weights("maker/M-GGUF", quant=quant)
    weights.provide(wanted, None, print)
    assert [part.read_text() for part in weights.parts_of(weights.location(wanted))] == fetched


def test_a_model_of_another_family_is_refused_and_not_converted_wrongly(tmp_path, monkeypatch):
    monkeypatch.setenv("SPECCONFORM_CACHE", str(tmp_path / "cache"))
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "qwen3"}))
    (tmp_path / "tokenizer.json").write_text("{}")
    with pytest.raises(SetupError, match="convert_hf_to_gguf"):
        weights.provide(Weights(tmp_path, quant="q8_0"), None, print)


def test_runs_that_start_at_once_make_a_file_once_and_never_see_a_part(tmp_path):
    made = []

    def make(path):
        made.append(path)
        path.write_text("part")
        time.sleep(0.2)
        path.write_text("whole")

    with ThreadPoolExecutor(4) as pool:
        seen = list(pool.map(lambda _: make_once(tmp_path / "model", make, print).read_text(), range(4)))
    assert (seen, len(made)) == (["whole"] * 4, 1)
