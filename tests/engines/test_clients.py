"""Replies that real vLLM 0.35.0 and SGLang 1.0.1 servers gave, read by the adapters."""

import json

import pytest
from adapters import adapter
from harness import ROOT

from specconform._base.errors import SetupError
from specconform._client.control import ControlError
from specconform._client.events import BadReply, messages
from specconform._client.exchange import Exchange
from specconform._evidence.traffic import SpecDecodeCounts
from specconform.engines.client import CompletionRequest
from specconform.engines.llamacpp.client import LlamaCppClient
from specconform.engines.sglang import SglangClient
from specconform.engines.vllm import VllmClient

CAPTURED = ROOT.parent / "shared" / "wire"
OUTPUT = (1296, 1876, 2531, 30, 582, 827, 1296, 1876, 2531, 30, 582, 827)
captured = pytest.mark.skipif(not CAPTURED.is_dir(), reason="needs the captured replies in ../shared/wire")


class Pages:
    def __init__(self, **files):
        self.files = files

    def text(self, path):
        return (CAPTURED / self.files[path.rpartition("/")[2]]).read_text()

    def json(self, path):
        return json.loads(self.text(path))


def read(client, name, cut=None, **options):
    request = CompletionRequest("p", (1,), 12, **options)
    body = b"".join((CAPTURED / name).read_bytes().splitlines(keepends=True)[:cut])
    exchange = Exchange(started=0, status=200, chunks=[(1, body)])
    events = messages(exchange, request.stream)
    completion = client(None, 3).completion(request, events)
    assert client(None, 3).format_error(request, [message for _, message in events]) is None
    return completion


@captured
@pytest.mark.parametrize(
    ("client", "whole", "streamed"),
    [
        (VllmClient, "vllm-0.35.0/completion.json", "vllm-0.35.0/completion-stream.sse"),
        (SglangClient, "sglang-1.0.1/generate.json", "sglang-1.0.1/generate-stream.sse"),
    ],
)
def test_tokens_are_counted_and_not_chunks(client, whole, streamed):
    for completion in read(client, whole), read(client, streamed, stream=True):
        assert (completion.tokens, completion.count, completion.finish) == (OUTPUT, 12, "length")
    with pytest.raises(BadReply, match="without a finish reason"):
        read(client, streamed, cut=4, stream=True)


@captured
def test_forced_scores_are_of_the_last_prompt_tokens():
    *_, france, verb = read(VllmClient, "vllm-0.35.0/prompt-logprobs.json", score_last=2).tops
    assert (round(france[4649], 3), round(verb[314], 3)) == (-1.974, -1.257)
    one, two = read(SglangClient, "sglang-1.0.1/generate.json", score_last=2).tops
    assert (round(one[582], 3), round(two[827], 3)) == (-2.277, -0.641)


@captured
def test_drafts_come_from_true_counts():
    drafts = VllmClient(Pages(metrics="vllm-0.35.0/metrics-after.txt"), 3).counters().drafts
    assert (drafts.steps, drafts.proposed, drafts.accepted, sum(drafts.per_position)) == (100, 300, 25, 25)
    assert read(SglangClient, "sglang-1.0.1/generate.json").drafts == SpecDecodeCounts(
        steps=3, proposed=9, accepted=9, per_position=(3, 3, 3)
    )


@captured
def test_settings_are_read_back():
    pages = Pages(
        metrics="vllm-0.35.0/metrics-after.txt", version="vllm-0.35.0/version.json", models="vllm-0.35.0/models.json"
    )
    vllm = VllmClient(pages, 3).settings("")
    sglang = SglangClient(Pages(server_info="sglang-1.0.1/server_info.json"), 3).settings("")
    assert (vllm.version, vllm.context, vllm.kv_tokens) == ("0.35.0", 1024, 23296)
    assert (sglang.version, sglang.context, sglang.max_sequences, sglang.kv_tokens) == ("1.0.1", 1024, 8, 8192)


def test_a_streamed_logprob_belongs_to_the_token_that_it_came_with():
    entry = {"id": 7, "logprob": -0.5, "top_logprobs": []}
    end = {"tokens": [], "stop_type": "limit", "tokens_predicted": 2, "timings": {}}
    stream = [{"tokens": [7]}, {"tokens": [7], "completion_probabilities": [entry]}, end]
    events = [(0, message | {"content": ""}) for message in stream]
    completion = LlamaCppClient(None, 3).completion(CompletionRequest("p", (1,), 2, stream=True, logprobs=True), events)
    assert completion.logprobs == (None, -0.5)


def test_a_counter_that_is_absent_is_unknown_and_not_zero():
    class Silent:
        def text(self, path):
            return "vllm:num_preemptions_total 2.0\n"

    counters = VllmClient(Silent(), 3).counters()
    assert (counters.drafts, counters.preemptions) == (None, 2)


def test_a_tokenizer_that_sglang_cannot_describe_is_no_fault_of_speculation():
    class Broken:
        def json(self, path, body):
            raise ControlError("/tokenize answered 500", 500)

    with pytest.raises(SetupError, match="model_max_length"):
        SglangClient(Broken(), 3).encode_text("a")


@pytest.mark.parametrize(
    ("version", "noted"), [("0.23.0", False), ("0.35.2rc1", False), ("0.22.1", True), ("0.36.0", True), ("dev", True)]
)
def test_an_unknown_version_is_tried_with_a_note(version, noted):
    assert (adapter("vllm", None).version_note(version) is not None) == noted


class Canned:
    def __init__(self, **pages):
        self.pages = pages

    def text(self, path):
        return ""

    def json(self, path):
        return self.pages[path.rpartition("/")[2]]


@pytest.mark.parametrize(("dp_attention", "limit"), [(False, 48), (True, 96)])
def test_sglangs_limit_is_read_as_its_flag_counts_it(dp_attention, limit):
    info = {"version": "1.0.1", "context_length": 512, "max_total_num_tokens": 1, "enable_dp_attention": dp_attention}
    info["internal_states"] = [{"effective_max_running_requests_per_dp": 48}] * 2
    assert SglangClient(Canned(server_info=info), 0).settings("").max_sequences == limit


@pytest.mark.parametrize(
    ("log", "scheduling", "runner"),
    [
        ("Asynchronous scheduling is enabled.", "enabled", None),
        ("Asynchronous scheduling is disabled.\nUsing V2 Model Runner", "disabled", "V2"),
        ("Async scheduling will be disabled because it is not supported", "disabled", "unknown"),
        ("", "unknown", "unknown"),
    ],
)
def test_what_vllms_log_does_not_say_is_unknown(log, scheduling, runner):
    other = VllmClient(Canned(version={}, models={"data": [{"max_model_len": 512}]}), 0).settings(log).other
    assert (other["async_scheduling"], other.get("model_runner")) == (scheduling, runner)


def test_llama_cpp_reports_the_config_files_that_it_read():
    props = {"default_generation_settings": {"n_ctx": 512}, "total_slots": 1}
    log = "I using config file: /etc/llama.cpp/config.ini\nI prompt cache is enabled, size limit: 8192 MiB\n"
    other = LlamaCppClient(Canned(props=props), 0).settings(log).other
    assert other == {"config_file": "/etc/llama.cpp/config.ini", "prompt_cache": "8192 MiB"}
