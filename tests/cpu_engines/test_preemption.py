"""Real vLLM with a KV cache so small that it preempts, and with prefill chunks shorter than the context."""

import os
from pathlib import Path

import pytest


@pytest.mark.skipif("CPU_ENGINES" not in os.environ, reason="needs real vLLM: make test-cpu-engines")
def test_preempted_replies_are_scored_and_right(lab):
    cramped = '"50000000", "--max-num-batched-tokens", "128"'
    matrix = Path(__file__).with_name("matrix.toml").read_text().replace('"536870912"', cramped)
    run = lab.run("-k", "(identity or memory) and vllm-f32-ngram", matrix=matrix)
    assert run.outcomes() == {"identity": "pass", "memory": "pass"}
    memory = run.result("ngram", "memory")
    assert {"chunk_edge", "preempting"} <= set(memory["figures"]["pressure_loads"].split())
    assert memory["exercised"]["preemptions"] > 0
    assert run.result("ngram", "identity")["figures"]["scored_replies"] > 0
