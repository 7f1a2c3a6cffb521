"""Heads that have memorized a few replies, in the CPU builds of the engines. README.md says how to make them.

Their drafts are accepted only if the engine computes a head as the training did.
"""

import json
import os
import socket
import subprocess
import time
import tomllib
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import pytest
from planned import planned
from prometheus_client.parser import text_string_to_metric_families

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(1200),
    pytest.mark.skipif(not {"CPU_ENGINES", "TARGET", "HEADS"} <= set(os.environ), reason="see README.md"),
]
CPU_MATRIX = tomllib.loads((Path(__file__).parents[1] / "cpu_engines" / "matrix.toml").read_text())
K, MEMORIZED_TOKENS = 3, 20


@contextmanager
def serving(kind, method, folder):
    command = [f"{os.environ['CPU_ENGINES']}/bin/{kind}", "serve"]
    draft = {"method": method, "k": K, "model": f"{os.environ['HEADS']}/{method}"}
    settings = CPU_MATRIX["engines"][kind] | {"command": command}
    engine = planned(folder, kind, path=os.environ["TARGET"], draft=draft, top='device = "cpu"', **settings).speculative
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    server = subprocess.Popen([*command, *engine.flags("127.0.0.1", port)], env=os.environ | engine.environment())
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=600, trust_env=False) as client:
            while not is_ready(client):
                assert server.poll() is None
                time.sleep(1)
            yield client
    finally:
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(server.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    child.kill()
        server.kill()
        server.wait()


def is_ready(client):
    try:
        return client.get("/health").is_success
    except httpx.TransportError:
        return False


def steps_and_accepted(kind, client):
    # With this limit, no draft reaches past the memorized tokens.
    body = {"temperature": 0, "max_tokens": MEMORIZED_TOKENS - K + 1, "return_meta_info": True}
    rows = map(json.loads, Path(os.environ["HEADS"], "memorized.jsonl").read_text().splitlines())
    replies = [client.post("/v1/chat/completions", json=body | {"messages": row["messages"]}) for row in rows]
    choices = [reply.raise_for_status().json()["choices"][0] for reply in replies]
    if kind == "sglang":
        return [
            sum(each["meta_info"][key] for each in choices) for key in ("spec_verify_ct", "spec_num_correct_drafts")
        ]
    families = text_string_to_metric_families(client.get("/metrics").text)
    values = {sample.name: sample.value for family in families for sample in family.samples}
    return [values[f"vllm:spec_decode_num_{name}_total"] for name in ("drafts", "accepted_tokens")]


@pytest.mark.parametrize(
    ("kind", "method"), [("vllm", "dspark"), ("vllm", "dflash"), ("vllm", "eagle3"), ("sglang", "eagle3")]
)
def test_memorized_drafts_are_accepted(kind, method, tmp_path):
    with serving(kind, method, tmp_path) as client:
        steps, accepted = steps_and_accepted(kind, client)
    print(f"{kind} {method}: accept length {1 + accepted / steps:.2f}, over {steps:.0f} steps")
    assert 1 + accepted / steps > 2.5
