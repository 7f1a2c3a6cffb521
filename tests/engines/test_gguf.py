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


def test_the_quant_picks_one_model_of_a_folder_with_all_its_parts(tmp_path):
    for name in FILES:
        (tmp_path / name).touch()
    picked = {quant: weights.location(Weights(tmp_path, quant=quant)) for quant in ("q4_0", "q4_k_m", "q8_0")}
    assert [path.name for path in picked.values()] == [FILES[0], FILES[1], FILES[3]]
    assert [path.name for path in weights.parts_of(picked["q8_0"])] == FILES[3:5]
    for quant in None, "q5_0":
        with pytest.raises(Refusal, match="quant must pick one GGUF"):
            weights.check(Weights(tmp_path, quant=quant), "models")


@pytest.mark.parametrize(("quant", "fetched"), [("q4_0", FILES[:1]), ("q8_0", FILES[3:5])])
def test_only_that_quant_of_a_repository_is_fetched(tmp_path, monkeypatch, quant, fetched):
    def download(repo, revision, files, progress, to):
        to.mkdir()
        for name in files:
            (to / name).write_text(name)

    monkeypatch.setenv("SPECCONFORM_CACHE", str(tmp_path))
    monkeypatch.setattr(hub, "files_of", lambda *_: FILES)
    monkeypatch.setattr(hub, "download", download)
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
