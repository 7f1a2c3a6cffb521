"""The ways in which llama.cpp's builds really end a reply wrongly: the right values, and the suite finding them."""

import contextlib
import socket
import subprocess

import httpx
import pytest
from harness import ONE_WORKLOAD, wait_for

from specconform._base import plugins
from specconform._matrix.schema import EngineSettings
from specconform.engines.client import CompletionRequest
from specconform.engines.engine import Deployment, Speculation, Weights
from specconform.engines.llamacpp.client import LlamaCppClient

pytestmark = pytest.mark.engine

MODEL = Weights("HuggingFaceTB/SmolLM2-135M-Instruct", quant="q8_0")
LOOP = "red green blue black white pink " * 3 + "red"
DRAFTS = {
    "draft": 'drafts.draft = { method = "draft", model = "$MODEL", quant = "q8_0", k = 4 }',
    "ngram": 'drafts.ngram = { method = "ngram", k = 4 }',
}
IN_A_RUN = {"lost_at_limit", "usage_past_stop"}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@contextlib.contextmanager
def server(build, *, speculative=True):
    """Yields a function that posts to it."""
    deployment = Deployment(
        engine=EngineSettings(install=str(build)),
        device="cpu",
        model=MODEL,
        speculation=Speculation("draft", 4, MODEL) if speculative else None,
        args=("--threads", "1"),
        env={},
        context=256,
        max_sequences=1,
        tensor_parallel=1,
        memory_share=None,
        busiest=1,
    )
    adapter = plugins.installed("engines")["llamacpp"](deployment)
    adapter.prepare(print)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=300, trust_env=False)
    process = subprocess.Popen([*adapter.executable(), *adapter.flags("127.0.0.1", port)])

    def ready():
        assert process.poll() is None
        with contextlib.suppress(httpx.TransportError):
            return client.get("/health").is_success

    try:
        wait_for(ready)
        yield lambda path, **body: client.post(path, json=body).json()
    finally:
        client.close()
        process.kill()
        process.wait()


def complete(post, prompt, limit, **more):
    return post("/completion", prompt=prompt, n_predict=limit, temperature=0, return_tokens=True, **more)


@pytest.mark.parametrize(
    ("build", "text", "ids", "usage_at_stop"),
    [(9222, " green blue black white pink red", 6, 2), (8646, " green blue", 2, 6), slow(6441, " green blue", 2, 6)],
)
def test_the_values_at_the_limit_and_at_a_stop(build, text, ids, usage_at_stop):
    # A boot for each, since an earlier request moves the runs.
    with server(build) as post:
        limited = complete(post, LOOP, 6)
    with server(build) as post:
        stopped = complete(post, LOOP, 12, stop=[" blue"])
    assert (limited["content"], len(limited["tokens"]), limited["tokens_predicted"]) == (text, ids, 6)
    assert (stopped["content"], stopped["tokens_predicted"]) == (" green", usage_at_stop)


@pytest.mark.parametrize(("build", "speculative", "ids"), [(9222, False, 6), (9222, True, 2), slow(8646, True, 2)])
def test_the_value_at_the_context_edge(build, speculative, ids):
    with server(build, speculative=speculative) as post:
        prompt = post("/tokenize", content="a b c d " * 100)["tokens"][:250]
        assert len(complete(post, prompt, 30)["tokens"]) == ids


@pytest.mark.parametrize("build", [9222, *map(slow, (6441, 7126, 7423, 7880, 8224, 8646))])
def test_a_reply_may_start_inside_a_character(build):
    with server(build, speculative=False) as post:
        *prompt, last = post("/tokenize", content="それは、そのようならは、そのようなら")["tokens"]
        asked = LlamaCppClient(None, 0).request(CompletionRequest("p", tuple(prompt), 6, logprobs=True))
        reply = post(asked.path, **asked.body)
        plain = complete(post, prompt, 6)
    assert (reply["tokens"][0], len(reply["tokens"]), reply["content"][0]) == (last, 6, "\ufffd")
    assert ("error" in plain) == (build >= 8646)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "draft", "present", "absent"),
    [
        (8646, "ngram", IN_A_RUN | {"lost_at_edge"}, set()),
        (8646, "draft", IN_A_RUN | {"lost_at_edge"}, set()),
        (9222, "draft", {"lost_at_edge"}, IN_A_RUN),
        (9222, "ngram", {"lost_at_edge"}, IN_A_RUN),
        *((build, "draft", IN_A_RUN, set()) for build in (6441, 7126, 7423, 7880, 8224)),
    ],
    ids=lambda value: "" if isinstance(value, set) else None,
)
def test_the_suite_names_what_each_build_gets_wrong(lab, real_matrix, build, draft, present, absent):
    matrix = real_matrix(f"{ONE_WORKLOAD}\n{DRAFTS[draft]}", build).replace("context = 512", "context = 256")
    result = lab.run("-k", "stopping", matrix=matrix).result(draft, "stopping")
    found = set(result["figures"]["faults"].split())
    assert (result["verdict"], present - found, absent & found) == ("fail", set(), set())


@pytest.mark.slow
def test_build_9222_passes_away_from_the_context_edge(lab, real_matrix):
    matrix = real_matrix(f"{ONE_WORKLOAD}\n{DRAFTS['draft']}\nchecks.stopping.context_edge = false")
    assert lab.run("-k", "stopping", matrix=matrix).status == 0


@pytest.mark.slow
@pytest.mark.parametrize("build", [8646, 9222])
def test_what_a_build_loses_at_a_limit_fails_neither_streaming_nor_structured(lab, real_matrix, build):
    run = lab.run("-k", "streaming or structured", matrix=real_matrix(f"{ONE_WORKLOAD}\n{DRAFTS['draft']}", build))
    assert run.outcomes() == {"streaming": "pass", "structured": "pass"}
