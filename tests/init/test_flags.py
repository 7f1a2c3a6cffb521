"""Each engine's flags become the keys of a matrix."""

import json
import shlex

import pytest
from harness import ROOT

from specconform.engines.adopt.flags import Flags
from specconform.engines.adopt.sglang import SglangReader
from specconform.engines.adopt.vllm import VllmReader

MTP = """--speculative-config '{"method":"mtp","num_speculative_tokens":2}'"""
SGLANG = "python -m sglang.launch_server --model acme/big"


def after(words, flag):
    return words[words.index(flag) + 1]


@pytest.mark.parametrize(
    "speculation",
    [
        """speculative-config: '{"method": "eagle3", "model": "acme/head", "num_speculative_tokens": 5}'""",
        "speculative_config:\n  method: eagle3\n  model: acme/head\n  num_speculative_tokens: 5",
    ],
)
def test_a_config_file_is_followed_and_flags_win_over_it(init, speculation):
    config = f"""\
model: acme/big
port: 9000
tensor-parallel-size: 4
max-model-len: 2048
trust-remote-code: true
enable-prefix-caching: false
served-model-name: [one, two]
{speculation}
"""
    result = init("vllm serve --config s.yaml --max-model-len 8192", files={"s.yaml": config})
    assert result.draft == {"method": "eagle3", "k": 5, "model": "acme/head"}
    assert (result.engine["tensor_parallel"], result.engine["context"]) == (4, 8192)
    assert result.engine["args"] == [
        *("--trust-remote-code", "--no-enable-prefix-caching", "--served-model-name", "one", "two")
    ]
    assert not {"--config", "--speculative-config"} & set(result.baseline)


def test_a_config_file_of_sglang_is_followed(init):
    config = "model-path: acme/big\ntp: 2\nspeculative-algorithm: NEXTN\nspeculative-num-steps: 3\nenable-eplb: false"
    result = init("sglang serve --config=s.yaml", files={"s.yaml": config})
    assert (result.engine, result.draft["k"]) == ({"command": ["sglang", "serve"], "tensor_parallel": 2}, 3)


@pytest.mark.parametrize(
    "line",
    [
        f"vllm serve acme/big --tensor-parallel 2 --max-model 4096 --por 1 {MTP}",
        "vllm serve acme/big --tensor_parallel_size=2 --max_model_len=4096 --spec-meth mtp --spec-tokens 2",
        "vllm serve -tp 2 acme/big --max-model-len 4096 -sc.method=mtp -sc.num_speculative_tokens 2",
        f"vllm serve --port 1 acme/big -tp 8 -tp 2 --max-model-len 4096 {MTP.replace('-config', '-conf')}",
        f"{SGLANG} --tp 2 --context-len 4096 --speculative-algo nextn --speculative-num-step 2",
    ],
)
def test_every_spelling_of_a_flag_gives_the_same_keys(init, line):
    result = init(line)
    assert {**result.engine, "command": None} == {"command": None, "tensor_parallel": 2, "context": 4096}
    assert (result.model, result.draft) == ({"path": "acme/big"}, {"method": "mtp", "k": 2})


@pytest.mark.parametrize("reader", [VllmReader, SglangReader])
def test_no_flag_of_a_release_is_taken_for_an_abbreviation(reader):
    known = [*reader.known, *reader.left_out]
    spellings = set(" ".join(known).split())
    releases = list((ROOT / "tests" / "engine_names").glob(f"{reader.kind}-*.json"))
    real = {flag for path in releases for flag in json.loads(path.read_text())["flags"]} - spellings
    assert len(real) > 300
    assert [flag.typed for flag in Flags(sorted(real), known, abbreviated=True).rest if flag.name != flag.typed] == []


def test_the_older_entry_point_gets_its_model_by_flag(init):
    result = init(f"python -m vllm.entrypoints.openai.api_server --model acme/big {MTP}")
    assert after(result.speculative, "--model") == after(result.baseline, "--model") == "acme/big"


@pytest.mark.parametrize(
    ("given", "method", "planned"),
    [
        ({"model": "acme/small"}, "draft", {"method": None, "model": "acme/small"}),
        ({"model": "acme/Big-EAGLE3"}, "eagle3", {"method": None, "model": "acme/Big-EAGLE3"}),
        ({"model": "[ngram]"}, "ngram", {"method": "ngram"}),
        ({"method": "ngram", "model": "acme/big"}, "ngram", {"method": "ngram"}),
        ({"method": "ngram_gpu", "prompt_lookup_max": 4}, "ngram", {"method": "ngram_gpu", "prompt_lookup_max": 4}),
        ({"method": "qwen3_next_mtp"}, "mtp", {"method": "qwen3_next_mtp"}),
    ],
)
def test_vllm_gets_the_speculative_config_that_it_had(init, given, method, planned):
    result = init("vllm", "serve", "acme/big", "-sc", json.dumps(given | {"num_speculative_tokens": 4}))
    assert result.draft["method"] == method
    assert json.loads(after(result.speculative, "--speculative-config")) == planned | {"num_speculative_tokens": 4}


def test_a_speculators_checkpoint_becomes_its_verifier_and_a_draft(init):
    speculators = {"verifier": {"name_or_path": "acme/big"}, "proposal_methods": [{"speculative_tokens": 5}]}
    config = json.dumps({"speculators_model_type": "eagle3", "speculators_config": speculators})
    result = init("vllm serve ./head", files={"head/config.json": config})
    assert (result.model, result.draft) == ({"path": "acme/big"}, {"method": "eagle3", "k": 5, "model": "./head"})


@pytest.mark.parametrize(
    ("flags", "method", "k", "tokens", "changed"),
    [
        ("NEXTN --speculative-num-steps 2 --speculative-eagle-topk 1", "mtp", 2, 3, False),
        ("NEXTN --speculative-num-steps 2 --speculative-num-draft-tokens 2", "mtp", 2, 3, True),
        (
            "EAGLE --speculative-num-steps 3 --speculative-eagle-topk 4 --speculative-num-draft-tokens 9",
            "mtp",
            3,
            9,
            False,
        ),
        (
            "DFLASH --speculative-draft a/b --speculative-num-steps 1 --speculative-num-draft-tokens 16",
            "dflash",
            15,
            16,
            False,
        ),
        ("NGRAM --speculative-num-draft-tokens 12 --speculative-ngram-max-bfs-breadth 10", "ngram", 11, 12, False),
    ],
)
def test_sglang_keeps_its_draft_size_or_is_told_the_new_one(init, flags, method, k, tokens, changed):
    result = init(f"{SGLANG} --speculative-algorithm {flags}")
    assert (result.draft["method"], result.draft["k"]) == (method, k)
    assert after(result.speculative, "--speculative-num-draft-tokens") == str(tokens)
    assert (f"became {tokens}" in result.said) == changed
    assert not [word for word in result.baseline if word.startswith("--speculative")]


@pytest.mark.parametrize(
    ("line", "engine", "model", "draft"),
    [
        (
            "llama-server -m big.gguf -md small.gguf --spec-draft-n-max 4 -c 8192 -np 2 -ngl 99",
            {"context": 4096, "max_sequences": 2, "args": ["-ngl", "99"]},
            {"path": "big.gguf"},
            {"method": "draft", "k": 4, "model": "small.gguf"},
        ),
        (
            "llama-server -hf acme/big-GGUF:Q8_0 -hfd acme/small-GGUF --draft-max 8 --draft-min 2 -ngld 9 -c 8192",
            {"args": ["-c", "8192"]},
            {"path": "acme/big-GGUF", "quant": "Q8_0"},
            {
                "method": "draft",
                "k": 8,
                "model": "acme/small-GGUF",
                "quant": "Q4_K_M",
                "args": ["--draft-min", "2", "-ngld", "9"],
            },
        ),
        (
            "LLAMA_ARG_MODEL=big.gguf LLAMA_ARG_CTX_SIZE=1 LLAMA_ARG_SPEC_TYPE=draft-mtp LLAMA_ARG_SPEC_DRAFT_N_MAX=2 "
            "llama-server -c 8192 -np 2 -kvu -ts 1,1",
            {
                "max_sequences": 2,
                "tensor_parallel": 2,
                "args": ["-c", "8192", "-kvu", "-ts", "1,1", "--split-mode", "layer"],
            },
            {"path": "big.gguf"},
            {"method": "mtp", "k": 2},
        ),
        (
            "llama-server -m big.gguf --spec-type ngram-mod --spec-ngram-mod-n-max 16",
            {},
            {"path": "big.gguf"},
            {"method": "ngram", "k": 16, "args": ["--spec-type", "ngram-mod", "--spec-ngram-mod-n-max", "16"]},
        ),
    ],
)
def test_llama_server(init, line, engine, model, draft):
    result = init(line)
    assert result.tables["engines"] == {"llamacpp": {"command": ["llama-server"], **engine}}
    assert (result.model, result.draft) == (model, draft)


@pytest.mark.parametrize(
    ("line", "named"),
    [
        (f"vllm serve acme/big -tp 16 --nnodes 2 --node-rank 1 --headless {MTP}", "baseline_url"),
        ("vllm serve acme/big -dp 4 -dpl 2", "baseline_url"),
        (f"{SGLANG} --nnodes 2", "baseline_url"),
        ("ssh gpu1 vllm serve acme/big", "baseline_url"),
        ("trtllm-serve acme/big --extra_llm_api_options spec.yaml", "TensorRT-LLM"),
        ("docker run ollama/ollama serve", "Ollama"),
        ("vllm serve acme/big --config absent.yaml", "absent.yaml"),
        ("vllm serve acme/big-speculator.eagle3", "verifier"),
        ("""vllm serve acme/big -sc '{"method": "medusa"}'""", "medusa"),
        ("vllm serve acme/big -sc {method:mtp}", "JSON"),
        ("vllm serve acme/big --seed $(./pick)", "--seed"),
        ("vllm serve acme/big --max", "--max-model-len"),
        ("vllm serve --port 1", "no model"),
        ("vllm serve acme/big $SIZES", "SIZES"),
        ("vllm serve acme/big --seed 1 \u2013max-model-len 4096", "long dash"),
        ("vllm serve acme/big --seed 1\u00a0--enforce-eager", "no-break"),
        ("docker run -e MODEL=acme/big acme/own-vllm:7 serve", "entry point"),
        ("vllm serve 'acme/big", "quotes"),
        ("llama-server -mu https://example.invalid/big.gguf", "-m"),
    ],
)
def test_what_cannot_be_adopted_is_refused_with_its_cause(init, line, named):
    result = init(line, status=4)
    assert named in result.said
    assert not result.text


def test_a_matrix_that_plan_would_refuse_is_written_with_the_line_to_edit(init):
    result = init(*shlex.split(f"vllm serve acme/big --gpu-memory-utilization 90 {MTP}"), status=4)
    line = result.text.splitlines().index("memory_share = 90") + 1
    assert f"line {line}: engines.vllm.memory_share" in result.said
