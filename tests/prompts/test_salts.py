"""A run pairs with an approved one by prompt ids, so each check must send what it sent in release 0.1.0."""

import hashlib
import tomllib
from pathlib import Path

import pytest

from specconform._matrix.matrix import Matrix
from specconform._probes.supply import Supply

MATRIX = """
profile = "quick"
engines.vllm.command = "vllm"
models.m.path = "org/model"
drafts.d = { method = "mtp", k = 3 }
workloads.noise = { dataset = "random", input_tokens = 64, output_tokens = 8 }
"""
# Computed with release 0.1.0. Never update them.
RELEASED = {
    "identity": "f37bc25b3006",
    "cold_start": "cddd0c0494ea",
    "acceptance": "3411d502f365",
    "memory": "0237a40319c4",
    "speedup": "6bcf19463802",
    "drafting": "569d01fe327d",
    "stopping": "3a34080e6ace",
    "streaming": "45ce1185c863",
    "logprobs": "5ac62b765b31",
    "structured": "f87197ee09b0",
    "sampling": "82da679918a6",
    "state": "b97f974b237a",
    "soak": "794fbb5187eb",
}


@pytest.fixture(scope="module")
def supply():
    return Supply(Matrix.restore(Path("m.toml"), tomllib.loads(MATRIX)), print)


def digest(prompts):
    described = [(prompt.id, prompt.text, prompt.messages) for prompt in prompts]
    return hashlib.sha256(repr(described).encode()).hexdigest()[:12]


@pytest.mark.parametrize("check", RELEASED)
def test_a_check_keeps_its_numbered_prompts(supply, check):
    prompts = [prompt for name in ("code", "noise", "repetitive") for prompt in supply.numbered(check, name, range(3))]
    assert digest(prompts) == RELEASED[check]


def test_identity_and_a_random_workload_keep_their_prompts(supply):
    assert digest(supply.for_identity(12)) == "0ee104fcdc34"
    assert digest(supply.for_load("acceptance", "noise", 1, range(3))) == "21bc008865d2"
