"""A default ladder stops one rung above max_sequences."""

import pytest
from harness import TOY, toy_matrix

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


@pytest.mark.slow
def test_skipped_rungs_are_not_gone_from_an_approved_run(lab):
    def run(out, ladder, *args):
        others = "".join(f"workloads.{name}.enabled = false\n" for name in ("reasoning", "tools", "code"))
        tables = f"[workloads.chat]\noutput_tokens = 12\n{ladder}", f"[checks.memory]\noutput_tokens = 4\n{ladder}"
        options = {"engine": "max_sequences = 1", "device": "gpu", "command": TOY, "checks": ("acceptance", "memory")}
        text = toy_matrix(*tables, workloads=others, **options).replace('"quick"', '"standard"')
        return lab.run(*args, matrix=text, out=out, env={"FAKE_GPUS": "1"})

    assert run("approved", "concurrency = [1, 8, 32]").status == 0
    later = run("later", "", "--against", "approved")
    assert {each["concurrency"]: each["verdict"] for each in later.results("good", "acceptance")} == {
        1: "pass",
        8: "pass",
        32: "skipped",
    }
    assert later.result("good", "memory")["figures"]["ladder"] == [1, 8]
    regression = later.result("good", "regression")
    assert (later.status, regression["figures"]["missing"]) == (0, 0)
    assert {row["status"] for row in regression["compared"]} <= {"same"}
