"""A real llama-server does with a user's own settings what the adapter expects of it."""

import json
import subprocess

import pytest
from harness import ONE_WORKLOAD
from planned import planned, values

from specconform._downloads import conda

pytestmark = [pytest.mark.engine, pytest.mark.extended]


def server_of(build):
    return str(conda.install(f"llama.cpp =={build} cpu*", print) / "bin" / "llama-server")


def test_a_context_from_a_variable_is_shared_by_the_engines_own_slots_behind_a_key_file(lab, real_matrix):
    (lab.folder / "keys.txt").write_text("first-key\nsecond-key\n")
    own = 'tensor_parallel = 2, env.LLAMA_ARG_CTX_SIZE = 1024, args = ["--api-key-file", "keys.txt"]'
    matrix = real_matrix(f'{ONE_WORKLOAD}\ndrafts.ngram = {{ method = "ngram", k = 4 }}').replace("context = 512", own)
    run = lab.run("-k", "acceptance", matrix=matrix)
    assert run.status == 0
    settings = json.loads((run.folder / "servers/llamacpp-q8-ngram-k4/server.json").read_text())["settings"]
    assert (settings["context"], settings["max_sequences"]) == (1024, 4)


@pytest.mark.parametrize(("build", "mode", "key"), [(6441, "layer", "one,two"), (9222, "tensor", "one")])
def test_a_builds_help_tells_its_split_modes_and_whether_it_lists_keys(tmp_path, build, mode, key):
    settings = {"tensor_parallel": 2, "args": ["--api-key", "one,two"], "draft": {"method": "draft", "model": "d.gguf"}}
    for engine in {"command": [server_of(build)]}, {"image": f"a/b:server-b{build}", "container": {"trusted": True}}:
        server = planned(tmp_path, "llamacpp", **engine, **settings).baseline
        assert (values(server, "--split-mode"), server.api_key()) == ([mode], key)


@pytest.mark.parametrize("build", [6441, 7880])
def test_an_old_builds_refusal_of_the_newest_flags_is_recognized(tmp_path, build):
    server = planned(tmp_path, "llamacpp", image="a/b:server", draft={"method": "mtp"}).speculative
    done = subprocess.run([server_of(build), *server.flags("127.0.0.1", "1")], capture_output=True, text=True)
    assert "rejects --spec-type" in server._setup_problem(done.stderr)
