"""These tests boot a real llama-server. The first run downloads it, and SmolLM2."""

import json

import pytest
from harness import PROXY

from specconform._downloads import conda

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def real_matrix():
    def real_matrix(rest, build=9222, proxied=False):
        engine = f'install = "{build}"'
        if proxied:
            server = conda.install(f"llama.cpp =={build} cpu*", print) / "bin" / "llama-server"
            engine = f"command = {json.dumps([*PROXY, str(server)])}"
        return f"""
profile = "quick"
device = "cpu"
engines.llamacpp = {{ {engine}, context = 512 }}
models.q8 = {{ path = "{MODEL}", quant = "q8_0" }}
{rest.replace("$MODEL", MODEL)}
"""

    return real_matrix
