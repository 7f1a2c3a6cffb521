"""A run pairs with an approved one by prompt ids, so each check must send what it sent in release 0.1.0."""

import hashlib
import importlib
import tomllib
from pathlib import Path

import pytest

from specconform._matrix.matrix import Matrix
from specconform._probing.sampler import PromptSampler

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
def sampler():
    return PromptSampler(Matrix.restore(Path("m.toml"), tomllib.loads(MATRIX)), print)


def digest(prompts):
    described = [(prompt.id, prompt.text, prompt.messages) for prompt in prompts]
    return hashlib.sha256(repr(described).encode()).hexdigest()[:12]


@pytest.mark.parametrize("check", RELEASED)
def test_a_check_keeps_its_numbered_prompts(sampler, check):
    salt = importlib.import_module(f"specconform.checks.{check}.settings").PROMPT_SALT
    prompts = [prompt for name in ("code", "noise", "repetitive") for prompt in sampler.numbered(salt, name, range(3))]
    assert digest(prompts) == RELEASED[check]


def test_identity_and_a_random_workload_keep_their_prompts(sampler):
    assert digest(sampler.reserved(0, 12)) == "0ee104fcdc34"
    assert digest(sampler.for_load(2, "noise", 1, range(3), as_is=True)) == "21bc008865d2"
