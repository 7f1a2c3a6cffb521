"""Evidence of two builds of an engine never passes as one run."""

import tomllib
from pathlib import Path

import pytest
from harness import toy_matrix

from specconform._evidence.run import Boot, ServerRecord, ServerSettings
from specconform._matrix.matrix import Matrix
from specconform._runner.versions import conflicts

CASES = Matrix.restore(
    Path("m.toml"),
    tomllib.loads("""
engines.a = { kind = "vllm", image = "serving:nightly" }
engines.twin = { kind = "vllm", image = "serving:nightly", args = ["--enforce-eager"] }
engines.other = { kind = "vllm", image = "serving:1" }
models.m.path = "org/m"
models.n = { path = "org/n", env.VLLM_LOGGING_LEVEL = "DEBUG" }
models.patched = { path = "org/n", env.PYTHONPATH = "/opt/patched" }
drafts.d = { method = "mtp", k = 1 }
"""),
).cases


def server(name, version="1", image="serving@sha256:aa", **fields):
    boot = Boot(command=(), env={}, log="", image=image)
    return ServerRecord(id=name, settings=ServerSettings(version=version, context=64), boots=(boot,), **fields)


@pytest.mark.parametrize(
    ("second", "found"),
    [
        (server("a-n-d-k1"), []),
        (server("a-n-d-k1", version="2"), ["version"]),
        (server("a-m-baseline", version="2"), ["version"]),
        (server("twin-m-d-k1", version="2"), ["version"]),
        (server("a-n-d-k1", image="serving@sha256:bb"), ["image digest"]),
        (server("a-n-d-k1", image="sha256:cc"), []),
        (server("other-m-d-k1", version="2", image="serving@sha256:bb"), []),
        (server("a-patched-d-k1", version="2"), []),
    ],
)
def test_servers_that_start_in_the_same_way_must_be_one_build(second, found):
    first = server("a-m-d-k1", baseline="a-m-baseline")
    assert [conflict.what for conflict in conflicts(CASES, [first, second])] == found


def test_a_resume_does_not_finish_another_group_on_an_upgraded_engine(lab):
    matrix = toy_matrix('[models.n]\npath = "toy.gguf"', checks=["acceptance"])
    assert lab.run("-k", "toy-m", matrix=matrix).status == 0
    run = lab.run("--resume=run", "-k", "", env={"TOY_VERSION": "newer"})
    assert (run.status, [result["verdict"] for result in run.results()]) == (1, ["pass", "error"])
    assert "settings" not in run.server("toy-n-good-k3")
