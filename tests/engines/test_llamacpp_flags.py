"""llama-server's command line, around the settings that a user has for it. tests/real boots such lines."""

import sys

import pytest
from planned import planned, values

from specconform._base.errors import InputError
from specconform._matrix.matrix import Matrix
from specconform._runner import plan, validation

# Stands in for a build that reads config files, which conda-forge does not have.
NAMES_ITS_CONFIG = """
import os, pathlib
if (path := pathlib.Path(os.environ["XDG_CONFIG_HOME"], "llama.cpp/config.ini")).exists():
    print("using config file:", path)
"""


def write_config(folder, text):
    (folder / "llama.cpp").mkdir()
    (folder / "llama.cpp/config.ini").write_text(text)


@pytest.mark.parametrize(
    ("engine", "slots", "total", "context"),
    [
        ({"context": 512, "max_sequences": 3}, ["3"], ["1536"], 512),
        ({"args": ["-c", "32768"]}, [], [], 32768),
        ({"args": ["-c", "0"]}, [], [], None),
        ({"args": ["-c", "8192", "-np", "2"]}, [], [], 4096),
        ({"args": ["-c", "8192", "-np", "2", "-kvu"]}, [], [], 8192),
        ({"args": ["-c", "8192"], "max_sequences": 4}, ["4"], [], 2048),
        ({"args": ["-np", "2"], "context": 1024}, [], ["2048"], 1024),
        ({"args": ["-np", "-1"], "context": 1024}, [], ["4096"], 1024),
        ({"args": ["--kv-unified-per-slot", "4096"]}, [], [], 4096),
        ({"env": {"LLAMA_ARG_CTX_SIZE": 8192}}, [], [], 8192),
        ({"env": {"LLAMA_ARG_CTX_SIZE": 8192, "LLAMA_ARG_N_PARALLEL": 2, "LLAMA_ARG_KV_UNIFIED": 0}}, [], [], 4096),
        ({"env": {"LLAMA_ARG_CTX_SIZE": 8192}, "args": ["-c", "4096"]}, [], [], 4096),
        ({"command": ["taskset", "-c", "7", "llama-server", "-c", "8192"]}, [], [], 8192),
        ({"command": ["taskset", "-c", "7", "./start.sh"], "max_sequences": 1}, ["1"], ["2048"], 2048),
    ],
)
def test_a_users_context_and_slots_are_left_as_they_are(tmp_path, engine, slots, total, context):
    server = planned(tmp_path, "llamacpp", **engine).baseline
    assert (values(server, "--parallel"), values(server, "--ctx-size"), server.context()) == (slots, total, context)


def test_the_address_the_model_and_the_cut_off_are_ours_whatever_the_variables_say(tmp_path):
    env = {"LLAMA_ARG_HOST": "0.0.0.0", "LLAMA_ARG_PORT": 8080, "LLAMA_ARG_MODEL": "other.gguf"}
    env["LLAMA_ARG_SPEC_DRAFT_P_MIN"] = 0.75
    arms = planned(tmp_path, "llamacpp", env=env, draft={"method": "mtp"})
    assert values(arms.speculative, "--draft-p-min") == ["0"]
    ours = [values(arms.baseline, flag) for flag in ("--host", "--port", "--model")]
    assert ours == [["HOST"], ["PORT"], [str(tmp_path / "m.gguf")]]
    assert [note.split()[0] for note in validation.notes(arms.matrix)] == list(env)


@pytest.mark.parametrize(
    ("k", "engine", "batch"),
    [
        ([3, 16], {}, ["2176"]),
        (15, {}, []),
        (16, {"max_sequences": 128}, []),
        (16, {"args": ["-c", "8192"]}, []),
        (16, {"env": {"LLAMA_ARG_BATCH": 4096}}, []),
    ],
)
def test_where_we_choose_the_slots_a_batch_holds_a_draft_for_each(tmp_path, k, engine, batch):
    arms = planned(tmp_path, "llamacpp", draft={"k": k}, **engine)
    assert arms.baseline.deployment.busiest == 128
    assert values(arms.speculative, "--batch-size") == values(arms.baseline, "--batch-size") == batch


@pytest.mark.parametrize(
    ("engine", "mode", "gpus"),
    [
        ({"image": "a/b:server-cuda", "tensor_parallel": 2}, ["tensor"], 2),
        ({"image": "a/b:server-cuda-b8646", "tensor_parallel": 2}, ["layer"], 2),
        ({"image": "a/b:server", "tensor_parallel": 2, "top": 'device = "cpu"'}, ["layer"], 2),
        ({"tensor_parallel": 2, "args": ["-sm", "layer"]}, [], 2),
        ({"args": ["-ts", "3,1,1"]}, [], 3),
        ({"env": {"LLAMA_ARG_TENSOR_SPLIT": "0.5/0.5"}}, [], 2),
        ({"args": ["-dev", "CUDA0", "-devd", "CUDA1"]}, [], 2),
        ({"args": ["-sm", "none", "-mg", "1"]}, [], 2),
        ({"args": ["-dev", "none"]}, [], 1),
    ],
)
def test_several_cards(tmp_path, engine, mode, gpus):
    server = planned(tmp_path, "llamacpp", **engine).baseline
    assert (values(server, "--split-mode"), server.gpu_count()) == (mode, gpus)


@pytest.mark.parametrize(("args", "ours"), [([], True), (["-sm", "tensor"], False)])
def test_a_model_that_cannot_be_split_as_we_chose_is_no_fault_of_the_engine(tmp_path, args, ours):
    server = planned(tmp_path, "llamacpp", tensor_parallel=2, args=args).baseline
    assert bool(server._setup_problem("LLAMA_SPLIT_MODE_TENSOR not implemented for architecture 'jamba'")) == ours


def test_a_group_holds_the_card_that_only_its_drafter_uses(tmp_path):
    arms = planned(tmp_path, "llamacpp", draft={"method": "draft", "model": "d.gguf", "args": ["-devd", "CUDA1"]})
    assert arms.baseline.gpu_count() == 1
    assert plan.gpu_count(arms.matrix, arms.matrix.cases.values()) == 2


@pytest.mark.parametrize(
    "engine",
    [
        {"args": ["--api-key", "first-key,second-key"]},
        {"env": {"LLAMA_API_KEY": ",first-key,second-key"}},
        {"api_key_env": "KEYS"},
        {"args": ["--api-key-file", "keys.txt"]},
    ],
)
def test_the_first_api_key_is_used_and_each_is_masked(tmp_path, monkeypatch, engine):
    monkeypatch.setenv("KEYS", "first-key,second-key")
    (tmp_path / "keys.txt").write_text("# for the gateway\n\nfirst-key\nsecond-key\n")
    arms = planned(tmp_path, "llamacpp", **engine)
    assert (arms.baseline.api_key(), arms.missing) == ("first-key", [])
    assert plan.redactor_for(arms.matrix).text("first-key second-key") == "*** ***"


def test_a_key_file_that_cannot_be_read_here_stops_the_run_before_a_boot(tmp_path):
    assert len(planned(tmp_path, "llamacpp", image="a/b:1", args=["--api-key-file", "/absent"]).missing) == 1


@pytest.mark.parametrize("engine", [{"args": ["--gpt-oss-20b-default"]}, {"args": ["--spec-draft-n-max", "9"]}])
def test_another_model_or_another_k_is_refused(tmp_path, engine):
    with pytest.raises(InputError, match="leave out"):
        planned(tmp_path, "llamacpp", **engine)


def test_the_config_file_of_whoever_runs_the_suite_is_hidden_and_named(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    assert planned(tmp_path, "llamacpp").baseline.environment() == {}
    write_config(tmp_path, "spec-type = ngram-mod")
    arms = planned(tmp_path, "llamacpp", command=[sys.executable, "-c", NAMES_ITS_CONFIG])
    assert arms.baseline.environment()["XDG_CONFIG_HOME"] != str(tmp_path)
    assert [note.split()[0] for note in validation.notes(arms.matrix)] == [str(tmp_path / "llama.cpp/config.ini")]


@pytest.mark.parametrize("text", ["spec-type = ngram-mod", "[*]\n  md=d.gguf ; small", "LLAMA_ARG_SPEC_TYPE = a"])
def test_a_config_file_that_is_asked_for_may_not_speculate(tmp_path, text):
    write_config(tmp_path, text)
    env = {"XDG_CONFIG_HOME": str(tmp_path)}
    with pytest.raises(InputError, match="the baseline would speculate too"):
        planned(tmp_path, "llamacpp", command=[sys.executable, "-c", NAMES_ITS_CONFIG], env=env)
    container = {"trusted": True, "mounts": ["llama.cpp:/etc/llama.cpp"]}
    with pytest.raises(InputError, match="the baseline would speculate too"):
        planned(tmp_path, "llamacpp", image="a/b:server", container=container)
    assert planned(tmp_path, "llamacpp", image="a/b:server-b9222", container=container)


@pytest.mark.parametrize(("program", "context"), [(NAMES_ITS_CONFIG, 4096), ("pass", 2048)], ids=["new", "old"])
def test_a_config_file_counts_only_for_a_build_that_reads_it(tmp_path, program, context):
    write_config(tmp_path, "c = 8192\nspec-draft-n-max = 9\n[*]\nc = 512\nnp = 2\n[other]\nspec-type = ngram-mod")
    env = {"XDG_CONFIG_HOME": str(tmp_path)}
    assert planned(tmp_path, "llamacpp", command=[sys.executable, "-c", program], env=env).baseline.context() == context


def test_reading_a_stored_matrix_for_its_secrets_starts_no_program(tmp_path):
    write_config(tmp_path, "api-key = first-key,second-key")
    engine = {"command": ["sh", "-c", f"touch {tmp_path}/ran"], "env": {"XDG_CONFIG_HOME": str(tmp_path)}}
    tables = {"engines": {"llamacpp": engine}, "models": {"m": {"path": "m.gguf"}}}
    matrix = Matrix.restore(tmp_path / "m.toml", tables | {"drafts": {"d": {"method": "ngram", "k": 3}}})
    assert plan.redactor_for(matrix).text("second-key") == "***"
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("path", [".", "M-Q8_0.gguf"])
def test_mtp_takes_the_head_beside_its_target(tmp_path, path):
    (tmp_path / "M-Q8_0.gguf").touch()
    assert values(planned(tmp_path, "llamacpp", path=path, draft={"method": "mtp"}).speculative, "--model-draft") == []
    (head := tmp_path / "mtp-M-Q8_0.gguf").touch()
    arms = planned(tmp_path, "llamacpp", path=path, draft={"method": "mtp"})
    assert values(arms.speculative, "--model-draft") == [str(head)]
    assert (head in arms.speculative.files(), head in arms.baseline.files()) == (True, False)
