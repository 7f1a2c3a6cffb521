"""A default ladder stops one rung above max_sequences."""

import pytest
from harness import toy_matrix

from specconform._evidence.run import Selected
from specconform._matrix.matrix import Matrix
from specconform._runner.capacity import why_skipped

WORKLOADS = "workloads = { reasoning.enabled = false, tools.enabled = false, sharegpt = { %s } }"


@pytest.mark.parametrize(
    ("kind", "engine", "own", "skipped"),
    [
        ("vllm", "max_sequences = 1", "", [32, 128]),
        ("vllm", 'args = ["--max-num-seqs", "1"]', "", [32, 128]),
        ("vllm", 'args = ["--max-num-seqs", "4", "-dp", "2"]', "", [128]),
        ("sglang", "max_sequences = 31", "", [128]),
        ("llamacpp", 'args = ["-np", "8"]', "", [128]),
        ("vllm", "max_sequences = 32", "", []),
        ("vllm", "", "", []),
        ("vllm", "max_sequences = 1", "concurrency = [1, 8, 32, 128]", []),
    ],
)
def test_only_rungs_of_the_default_ladder_are_skipped(lab, kind, engine, own, skipped):
    text = toy_matrix(engine=engine, device="gpu", workloads=WORKLOADS % own)
    text = text.replace('"quick"', '"thorough"').replace('"llamacpp"', f'"{kind}"')
    lab.matrix.write_text(text)
    matrix = Matrix.load(lab.matrix)
    (case,) = matrix.cases
    tests = [Selected(case=case, check="speedup", workload="sharegpt", concurrency=at) for at in (1, 8, 32, 128)]
    assert [test.concurrency for test in tests if why_skipped(matrix, test)] == skipped
