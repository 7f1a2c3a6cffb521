import json

import gguf
import pytest

CONFIG = {"temperature": 0.6, "top_k": 20, "top_p": 0.95, "repetition_penalty": 1.0, "max_new_tokens": 32768}
OWN = {"temperature": 0.6, "top_k": 20, "top_p": 0.95}
FILES = {"m/generation_config.json": json.dumps(CONFIG), "other/generation_config.json": '{"min_p": 0.1}'}


def request_of(result):
    requests = [workload["request"] for workload in result.tables.get("workloads", {}).values()]
    assert len(requests) in (0, 4) and all(each == requests[0] for each in requests)
    return requests[0] if requests else None


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("vllm serve ./m", OWN),
        ("docker run -v ./m:/w vllm/vllm-openai /w", OWN),
        ("""vllm serve ./m --override-generation-config '{"top_k": -1}'""", {"temperature": 0.6, "top_p": 0.95}),
        ("vllm serve ./m --override-generation-config.temperature 0.2", OWN | {"temperature": 0.2}),
        ("vllm serve ./m --generation-config ./other", {"temperature": 1, "min_p": 0.1}),
        ("vllm serve ./m --generation-config vllm", None),
        ("vllm serve org/absent", None),
        ("sglang serve --model-path ./m", OWN),
        ("sglang serve --model-path ./m --sampling-defaults openai", None),
        ("""sglang serve --model-path ./m --preferred-sampling-params '{"top_p": 0.5}'""", OWN | {"top_p": 0.5}),
        ("llama-server -m m.gguf --temp 0.6 --top-k 20 --min-p 0", OWN),
        ("llama-server -m m.gguf", None),
    ],
)
def test_the_workloads_sample_as_the_server_would(init, line, expected):
    assert request_of(init(line, files=FILES, plans=False)) == expected


def test_a_gguf_file_has_its_own_sampling_and_flags_win(init, tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "llama")
    writer.add_float32("general.sampling.temp", 0.6)
    writer.add_int32("general.sampling.top_k", 64)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    result = init("llama-server -m m.gguf --top-k 20")
    assert (request_of(result), "--top-k" in result.baseline) == (OWN | {"min_p": 0.05}, True)


@pytest.mark.parametrize("content", ["{", '{"temperature": "hot"}', '{"top_p": NaN}'])
def test_a_config_that_cannot_be_used_is_named(init, content):
    result = init("vllm serve ./m", files={"m/generation_config.json": content}, plans=False)
    assert (request_of(result), "generation_config.json" in result.said) == (None, True)
