"""The matrices of this folder, which otherwise meet an engine only by hand."""

from pathlib import Path

import pytest

from specconform._matrix.matrix import Matrix
from specconform._runner import validation

CASES = {
    "sglang-dspark": {"sglang-bf16-dspark-k7"},
    "sglang-eagle3": {"sglang-bf16-eagle3-k4"},
    "vllm-dflash": {"vllm-bf16-dflash-k7"},
    "vllm-dspark": {"vllm-bf16-dspark-k3", "vllm-bf16-dspark-k7"},
}


@pytest.mark.parametrize("file", sorted(Path(__file__).parent.glob("*.toml")), ids=lambda file: file.stem)
def test_each_matrix_loads(file, tmp_path, monkeypatch):
    for variable in ("TARGET", "HEADS"):
        monkeypatch.setenv(variable, str(tmp_path))
    validation.validate(matrix := Matrix.load(file))
    assert set(matrix.cases) == CASES[file.stem]
