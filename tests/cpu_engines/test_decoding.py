"""The checks of sampling, logprobs and schemas on the real engines, of which one has a real fault."""

import os
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(
    "CPU_ENGINES" not in os.environ, reason="needs real vLLM and SGLang: make test-cpu-engines"
)

MATRIX = Path(__file__).with_name("matrix.toml").read_text()


def test_sglang_samples_greedily_on_a_cpu(lab):
    result = lab.run("-k", "sampling and sglang-f32-ngram", matrix=MATRIX).result("ngram", "sampling")
    assert (result["verdict"], result["figures"]["faults"]) == ("fail", "too_greedy")
    assert "decoded greedily" in result["summary"]


def test_vllm_samples_rightly_and_its_logprobs_are_real(lab):
    run = lab.run("-k", "(sampling or logprobs) and vllm-f32-ngram", matrix=MATRIX)
    assert run.outcomes() == {"sampling": "pass", "logprobs": "pass"}
    assert all(result["figures"]["accepted"] > 0 for result in run.results())


def test_sglang_holds_tool_calls_to_their_schema_when_it_has_a_parser(lab):
    matrix = MATRIX.replace('"intel_amx",', '"intel_amx", "--tool-call-parser", "qwen",')
    result = lab.run("-k", "structured and sglang-f32-ngram", matrix=matrix).result("ngram", "structured")
    assert (result["verdict"], result.get("left_out"), result["figures"]["engine_faults"]) == ("pass", None, "")
