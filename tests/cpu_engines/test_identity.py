"""Teacher-forced scoring on the real engines, which a healthy float32 run never needs: its outputs are equal."""

import os
from pathlib import Path

import pytest

# Each engine's own switch for accepting wrong drafts. The n-gram drafter is used for being often wrong.
FAULTS = {
    "vllm": """method = "ngram"
args = ["--speculative-config", '{"rejection_sample_method": "synthetic", "synthetic_acceptance_length": 3}']""",
    "sglang": """method = "draft"
model = "HuggingFaceTB/SmolLM2-135M-Instruct"
env.SGLANG_SIMULATE_ACC_LEN = 3""",
}


@pytest.mark.skipif("CPU_ENGINES" not in os.environ, reason="needs real vLLM and SGLang: make test-cpu-engines")
@pytest.mark.parametrize("engine", FAULTS)
def test_wrong_drafts_that_the_engine_accepts_fail_identity(lab, engine):
    matrix = Path(__file__).with_name("matrix.toml").read_text() + f"\n[drafts.wrong]\nk = 3\n{FAULTS[engine]}\n"
    run = lab.run("-k", f"identity and {engine}-f32-wrong", matrix=matrix)
    result = run.result("wrong", "identity")
    assert (result["verdict"], "wrong token" in result["summary"]) == ("fail", True)
    # Scores that were off by a position would leave no noise to measure, or a great deal.
    assert result["figures"]["noise_samples"] > 200
    assert result["figures"]["tolerance"] < 0.1
