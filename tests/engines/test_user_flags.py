"""A flag counts wherever the user wrote it, and however the engine lets it be spelt."""

import json

import pytest
from planned import planned, values

from specconform._base.errors import InputError, SetupError
from specconform._downloads import hub
from specconform._evidence.run import ServerSettings
from specconform._runner import plan, validation

NGRAM = '{"method": "ngram", "num_speculative_tokens": 2}'
SPECULATES = "the baseline would speculate too"
SERVE = """\
tensor_parallel_size: 4
data-parallel-size: 2
max-model-len: 8192
max-num-seqs: 16
port: 8000
api-key: [first-secret, second-secret]
hf-token: third-secret
disable-log-stats: false
speculative-config: null
"""


def with_config(folder, kind, text, encoding="utf-8", **options):
    (folder / "serve.yaml").write_bytes(text.encode(encoding))
    return planned(folder, kind, args=["--config", "serve.yaml"], **options)


@pytest.mark.parametrize(
    ("kind", "engine"),
    [
        ("vllm", {"args": ["--speculative", NGRAM]}),
        ("vllm", {"args": [f"--speculative_conf={NGRAM}"]}),
        ("vllm", {"args": ["--spec-meth", "ngram"]}),
        ("vllm", {"args": ["-sc.method", "ngram"]}),
        ("vllm", {"args": ["--speculative.method=ngram"]}),
        ("vllm", {"command": ["vllm", "serve", "-sc", NGRAM]}),
        ("vllm", {"command": ["vllm", "serve", "--speculative-config.method", "ngram"], "image": "a/b:1"}),
        ("vllm", {"command": ["bash", "-lc", f"exec vllm serve \\\n \"$@\" --speculative-config '{NGRAM}'", "-"]}),
        ("vllm", {"command": ["./start.sh", "--speculative-config", NGRAM]}),
        ("sglang", {"args": ["--speculative-algo", "NGRAM"]}),
        ("sglang", {"command": ["python", "-m", "sglang.launch_server", "--speculative-algorithm=NGRAM"]}),
        *(("llamacpp", {"args": [flag, "a/b"]}) for flag in ("-hfd", "-hfrd", "--hf-repo-draft", "--spec_draft_hf")),
        ("llamacpp", {"args": ["--fim-qwen-7b-spec"]}),
        ("llamacpp", {"command": ["/app/llama-server", "-md", "d.gguf"]}),
        ("llamacpp", {"command": ["env", "LLAMA_ARG_SPEC_TYPE=ngram-mod", "llama-server"]}),
        *(
            ("llamacpp", {"env": {f"LLAMA_ARG_{name}": "x"}})
            for name in ("SPEC_TYPE", "MODEL_DRAFT", "SPEC_DRAFT_MODEL", "HFD_REPO", "SPEC_DRAFT_HF_REPO")
        ),
        ("llamacpp", {"image": "a/b:1", "container": {"trusted": True, "pass_env": ["LLAMA_ARG_SPEC_TYPE"]}}),
    ],
)
def test_a_baseline_that_would_speculate_is_refused(tmp_path, monkeypatch, kind, engine):
    monkeypatch.setenv("LLAMA_ARG_SPEC_TYPE", "ngram-mod")
    with pytest.raises(InputError, match=SPECULATES):
        planned(tmp_path, kind, **engine)


@pytest.mark.parametrize(
    ("kind", "text", "encoding"),
    [
        ("vllm", f"speculative-config: '{NGRAM}'", "utf-8"),
        ("vllm", "speculative_config:\r\n  method: ngram\r\n", "utf-8-sig"),
        ("vllm", "spec-model: a/b", "utf-16"),
        ("vllm", "speculative-config.method: ngram", "utf-8"),
        ("sglang", "speculative-algo: NEXTN", "utf-8"),
    ],
)
def test_so_is_one_whose_config_file_speculates(tmp_path, kind, text, encoding):
    with pytest.raises(InputError, match=rf"engines\.{kind}\.args: .*{SPECULATES}.*serve\.yaml"):
        with_config(tmp_path, kind, text, encoding)


def test_a_config_file_is_found_through_a_mount_and_in_the_command(tmp_path):
    (tmp_path / "serve.yaml").write_text("spec-method: ngram")
    container = {"trusted": True, "mounts": [".:/etc/serving:ro"]}
    command = ["vllm", "serve", "--config", "/etc/serving/serve.yaml"]
    with pytest.raises(InputError, match=SPECULATES):
        planned(tmp_path, "vllm", image="a/b:1", command=command, container=container)


@pytest.mark.parametrize(
    ("kind", "engine"),
    [
        ("vllm", {"args": ["--specialize-active-lora", "--config-format", "hf"]}),
        ("llamacpp", {"env": {"LLAMA_ARG_SPEC_TYPE": "none"}}),
        ("llamacpp", {"args": ["--spec-draft-threads", "2"]}),
    ],
)
def test_what_only_looks_like_speculation_is_accepted(tmp_path, kind, engine):
    arms = planned(tmp_path, kind, **engine)
    assert [bool(values(arm, arm.speculation_flags[0])) for arm in (arms.speculative, arms.baseline)] == [True, False]


def test_a_config_file_gives_the_gpus_the_context_and_the_key_but_not_the_port(tmp_path):
    arms = with_config(tmp_path, "vllm", SERVE)
    server = arms.speculative
    assert (server.gpu_count(), server.context(), server.api_key()) == (8, 8192, "first-secret")
    assert (values(server, "--port"), values(server, "--config")) == (["PORT"], [str(tmp_path / "serve.yaml")])
    assert [note.split()[0] for note in validation.notes(arms.matrix)] == ["port"]
    assert plan.redactor_for(arms.matrix).text("first-secret second-secret third-secret") == "*** *** ***"


def test_the_matrix_and_the_other_arms_limits_win_over_a_config_file(tmp_path):
    arms = with_config(tmp_path, "vllm", SERVE, context=4096, tensor_parallel=2)
    assert (arms.baseline.gpu_count(), arms.baseline.context()) == (4, 4096)
    assert values(arms.baseline, "--tensor-parallel-size") == ["2"]
    assert len(validation.notes(arms.matrix)) == 3
    held = plan.baseline(arms.matrix, arms.matrix.cases["vllm-m-d-k3"], ServerSettings(version="1", context=2048))
    assert values(held, "--max-model-len") == ["2048"]


def test_k_wins_over_a_drafts_config_file(tmp_path):
    (tmp_path / "draft.yaml").write_text("speculative-algorithm: EAGLE\nspeculative-num-draft-tokens: 9")
    arms = planned(tmp_path, "sglang", draft={"args": ["--config", "draft.yaml"]})
    assert [values(arms.speculative, f"--speculative-{flag}") for flag in ("algorithm", "num-draft-tokens")] == [
        ["NGRAM"],
        ["4"],
    ]
    assert len(validation.notes(arms.matrix)) == 2


def test_an_untrusted_image_gets_no_config_file_with_a_secret(tmp_path):
    with pytest.raises(InputError, match="untrusted") as refusal:
        with_config(tmp_path, "vllm", SERVE, image="a/b:1")
    assert "-secret" not in str(refusal.value).replace(str(tmp_path), "")


@pytest.mark.parametrize(
    ("text", "place"), [("port: 1\napi-key: [hush-hush\nb: 2", "serve.yaml, line 3"), ("- hush-hush", "serve.yaml")]
)
def test_a_broken_config_file_is_named_and_not_quoted(tmp_path, text, place):
    with pytest.raises(InputError, match=f"{place}: ") as error:
        with_config(tmp_path, "sglang", text)
    assert "hush" not in str(error.value)


def test_an_absent_config_file_stops_a_process_but_may_be_in_an_image(tmp_path):
    process = planned(tmp_path, "vllm", args=["--config", "/absent.yaml"])
    assert (len(process.missing), len(validation.notes(process.matrix))) == (1, 0)
    image = planned(tmp_path, "vllm", args=["--config", "/absent.yaml"], image="a/b:1")
    assert (len(image.missing), len(validation.notes(image.matrix))) == (0, 1)


@pytest.mark.parametrize(
    "args",
    [
        ["--config=a.yaml"],
        ["--config", "a.yaml", "--config", "b.yaml"],
        ["--logprobs-mode", "raw_logits"],
        ["--logprobs_mode=processed_logits"],
        ["--max-logprobs", "19"],
        ["--disable-log-stat"],
        ["--headless"],
        ["--por", "1"],
    ],
)
def test_flags_under_which_vllm_cannot_be_tested_are_refused(tmp_path, args):
    with pytest.raises(InputError, match=r"engines\.vllm\.args: "):
        planned(tmp_path, "vllm", args=args)


@pytest.mark.parametrize("args", [["--max-logprobs", "20"], ["--max-logprobs", "-1"], ["--logprobs-mode=raw_logprobs"]])
def test_logprob_settings_that_do_no_harm_are_kept(tmp_path, args):
    assert planned(tmp_path, "vllm", args=args).baseline.flags("h", "p")[-len(args) :] == args


@pytest.mark.parametrize(
    ("kind", "engine", "gpus"),
    [
        ("vllm", {"args": ["--tensor-parallel", "2"]}, 2),
        ("vllm", {"args": ["--tensor_par=2", "--pipeline", "3", "-pcp", "2"]}, 12),
        ("vllm", {"command": ["vllm", "serve", "-tp", "4"]}, 4),
        ("vllm", {"command": ["vllm", "serve", "-tp", "4"], "args": ["-tp", "2"]}, 2),
        ("vllm", {"command": ["srun", "-t", "30", "-p", "7", "vllm", "serve"]}, 1),
        ("sglang", {"args": ["--tensor-parallel", "2", "--pp", "2"]}, 4),
    ],
)
def test_gpus_are_counted_from_any_spelling(tmp_path, kind, engine, gpus):
    assert planned(tmp_path, kind, **engine).baseline.gpu_count() == gpus


def test_an_abbreviated_speculative_config_of_a_draft_joins_ours(tmp_path):
    server = planned(tmp_path, "vllm", draft={"args": ["--speculative-conf", '{"prompt_lookup_max": 7}']}).speculative
    assert "--speculative-conf" not in server.flags("h", "p")
    (config,) = map(json.loads, values(server, "--speculative-config"))
    assert config == {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_max": 7}


@pytest.mark.parametrize("last", [[], ["--model"]])
def test_vllms_older_entry_point_gets_the_model_by_its_flag(tmp_path, last):
    command = ["python", "-m", "vllm.entrypoints.openai.api_server"]
    server = planned(tmp_path, "vllm", path="a/b", command=command + last).baseline
    assert server.command("h", "p")[:5] == [*command, "--model", "a/b"]


def test_an_images_command_is_not_looked_for_on_this_host(tmp_path):
    assert planned(tmp_path, "vllm", image="a/b:1", command=["./start.sh"]).baseline.executable() == ["./start.sh"]


SPECULATORS = json.dumps({"speculators_config": {"verifier": {"name_or_path": "acme/big"}}})


def test_a_local_speculators_checkpoint_is_no_target(tmp_path):
    (tmp_path / "config.json").write_text(SPECULATORS)
    with pytest.raises(InputError, match=rf"models\.m\.path: .*{SPECULATES}.*acme/big"):
        planned(tmp_path, "vllm", path=".")
    assert planned(tmp_path, "vllm", path="acme/big", draft={"method": "eagle3", "model": "."})


def test_one_on_the_hub_is_refused_once_it_is_fetched(tmp_path, monkeypatch):
    def download(repo, revision, progress):
        cached = tmp_path / "models--acme--head"
        for name, text in ("refs/main", "1" * 40), (f"snapshots/{'1' * 40}/config.json", SPECULATORS):
            (cached / name).parent.mkdir(parents=True)
            (cached / name).write_text(text)

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(hub, "download_checkpoint", download)
    with pytest.raises(SetupError, match=SPECULATES):
        planned(tmp_path, "vllm", path="acme/head").speculative.prepare(print)
    with pytest.raises(InputError, match=SPECULATES):
        planned(tmp_path, "vllm", path="acme/head")


@pytest.mark.parametrize(
    ("kind", "log", "named"),
    [
        ("sglang", "launch_server.py: error: unrecognized arguments: --incremental-streaming-output", "--incremental"),
        ("sglang", "error: argument --speculative-algorithm: invalid choice: 'NGRAM' (choose from 'A')", "--spec"),
        ("sglang", "Target model's context_length (8192) is greater than the derived context_length (2048).", "2048"),
        ("vllm", "usage: vllm\nvllm: error: unrecognized arguments: --mine --speculative-config {}\n", "--speculative"),
        ("vllm", "vllm: error: unrecognized arguments: --mine", None),
        ("vllm", "error: ambiguous option: --mine could match --speculative-config, --port", None),
        ("vllm", "non-default args: --speculative-config\nCUDA error: out of memory", None),
        ("llamacpp", "error: invalid argument: --spec-type", "--spec-type"),
        ("llamacpp", 'error while handling argument "--spec-type": unknown speculative type', "--spec-type"),
        ("llamacpp", "error: invalid argument: --mine", None),
    ],
)
def test_only_a_rejected_flag_of_ours_is_no_fault_of_the_engine(tmp_path, kind, log, named):
    problem = planned(tmp_path, kind, args=["--mine"]).speculative._setup_problem(log)
    assert named in problem if named else problem is None


@pytest.mark.parametrize(
    ("kind", "config", "args", "shape"),
    [
        ("sglang", "", [], "chain"),
        ("sglang", "", ["--speculative-ngram-max-bfs", "4"], "tree"),
        ("sglang", "", ["--speculative-eagle-top=4"], "tree"),
        ("sglang", "", ["--speculative-eagle-topk", "4", "--speculative-eagle-topk", "1"], "chain"),
        ("sglang", "speculative-adaptive: true", [], "adaptive"),
        ("sglang", "speculative-adaptive: false", [], "chain"),
        ("sglang", "speculative-eagle-topk: 4", [], "chain"),  # the run's own flag overrides it
        ("vllm", "", ["-sc", '{"disable_by_batch_size": 8}'], "adaptive"),
        ("llamacpp", "", ["--spec_draft_p_min", "0.5"], "adaptive"),
        ("llamacpp", "", ["--spec-draft-p-min", "0"], "chain"),
    ],
)
def test_a_drafts_shape_follows_the_flags_that_take_effect(tmp_path, kind, config, args, shape):
    (tmp_path / "draft.yaml").write_text(config)
    draft = {"args": [*args, *(["--config", "draft.yaml"] if config else [])]}
    assert planned(tmp_path, kind, draft=draft).speculative._client(None)._shape == shape


def mounting(target):
    return {"image": "a/b:1", "container": {"trusted": True, "mounts": [f"/srv/kept:{target}"]}}


@pytest.mark.parametrize(
    ("engine", "noted"),
    [
        ({"env": {"TRITON_CACHE_DIR": "/kept"}}, True),
        ({"env": {"TRITON_CACHE_DIR": "/kept"}, "keep_compile_cache": True}, False),
        ({"env": {"VLLM_CACHE_ROOT": "/kept/vllm"}, "image": "a/b:1"}, False),
        ({"env": {"VLLM_CACHE_ROOT": "/kept/vllm"}} | mounting("/kept"), True),
        (mounting("/root/.cache"), True),
        (mounting("/root/.cache/vllm"), True),
        (mounting("/root/.cache/huggingface"), False),
    ],
)
def test_compile_caches_that_outlast_a_cold_boot_are_pointed_out(tmp_path, engine, noted):
    assert len(validation.notes(planned(tmp_path, "vllm", **engine).matrix)) == noted


@pytest.mark.parametrize(
    ("limit", "args", "noted"),
    [("max_over_baseline", [], True), ("max_over_baseline", ["-cram", "0"], False), ("max_peak", [], False)],
)
def test_a_limit_that_would_count_the_prompt_cache_is_pointed_out(tmp_path, limit, args, noted):
    top = f'device = "cpu"\nchecks.memory.{limit} = "1 GiB"'
    notes = validation.notes(planned(tmp_path, "llamacpp", top=top, args=args).matrix)
    assert any("--cache-ram" in note for note in notes) == noted


@pytest.mark.parametrize("name", ["LLAMA_ARG_DRAFT_MAX", "LLAMA_ARG_SPEC_DRAFT_N_MAX"])
def test_k_overrides_a_variable(tmp_path, name):
    both = planned(tmp_path, "llamacpp", image="a/b:1", env={name: "9"}, draft={"method": "draft", "model": "d.gguf"})
    assert values(both.speculative, "--spec-draft-n-max") == ["3"]
    assert [name in note for note in validation.notes(both.matrix)] == [True]


def test_this_machines_file_does_not_vouch_for_a_pods(tmp_path):
    (config := tmp_path / "serve.yaml").write_text("max-num-seqs: 4")
    pod = planned(tmp_path, "vllm", image="a/b:1", kubernetes={"namespace": "gate"}, args=["--config", str(config)])
    assert [str(config) in note for note in validation.notes(pod.matrix)] == [True]
