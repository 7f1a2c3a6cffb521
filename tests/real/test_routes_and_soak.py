"""Other routes, an image, a LoRA adapter and a soak on the real server; and a fault in each, planted by the proxy."""

import json

import attachments
import pytest
from harness import ONE_WORKLOAD, codes, only

pytestmark = [pytest.mark.engine, pytest.mark.slow]


def matrix(real_matrix, args, drafts, *tables):
    text = "\n".join(f'drafts.{name} = {{ method = "ngram", k = 3{rest} }}' for name, rest in drafts.items())
    text = real_matrix("\n".join([ONE_WORKLOAD, text, *tables]), proxied=True)
    return text.replace("context = 512", f"context = 512, args = {json.dumps(args)}")


def stream(lab, real_matrix, drafts, *more_checks, alpha=4):
    args = [
        *("--chat-template-file", attachments.write_template(lab.folder / "tools.jinja")),
        *("--lora-scaled", attachments.write_adapter(lab.folder / "adapter.gguf", alpha) + ":0"),
        *("--mmproj", attachments.write_image_encoder(lab.folder / "encoder.gguf")),
    ]
    return lab.run(matrix=matrix(real_matrix, args, drafts, only("streaming", *more_checks)))


def topics(run, draft):
    (path,) = run.folder.glob(f"servers/*-{draft}-k3/streaming.json")
    pairs = json.loads(path.read_text())["evidence"]["comparisons"]
    return {pair["question"]["topic"]: pair for pair in reversed(pairs)}


def test_a_healthy_server_passes_on_every_route_and_input(lab, real_matrix):
    run = stream(lab, real_matrix, {"healthy": ""})
    assert run.outcomes("healthy") == {"streaming": "pass"}
    compared = topics(run, "healthy")
    assert {"/v1/responses", "/v1/messages", "images", "the LoRA adapter '0:adapter.gguf'"} <= compared.keys()
    for route in "responses", "messages":
        pair = compared[f"/v1/{route} with tools"]
        whole, streamed = (
            [json.loads(c["arguments"]) for c in pair[way][-1]["tool_calls"]] for way in ("whole", "streamed")
        )
        assert streamed == whole != []


def test_cut_arguments_a_failing_image_and_a_failing_adapter_are_each_found(lab, real_matrix):
    run = stream(lab, real_matrix, {"faulty": ', env.FAULT = "cut_arguments image_fails adapter_fails"'})
    expected = ["request_failed.image", "request_failed.lora", "stream_mismatch.messages_route"]
    assert (codes(run.result("faulty", "streaming")), run.status) == (expected, 1)


def test_an_adapter_that_reaches_only_the_prompt_is_found(lab, real_matrix):
    """At an alpha of 4 it moves logprobs by under 1.3 nats, which the noise of Q8_0 hides."""
    drafts = {"healthy": "", "faulty": ', env.FAULT = "adapter_fades"'}
    run = stream(lab, real_matrix, drafts, "identity", alpha=12)
    assert run.outcomes("healthy") == {"identity": "pass", "streaming": "pass"}
    assert codes(run.result("faulty", "streaming")) == ["wrong_reply.lora"]


def test_a_soak_reaches_a_verdict(lab, real_matrix):
    """Other work on the machine can make the speed fall, and the result inconclusive."""
    args = ["--chat-template-file", attachments.write_template(lab.folder / "tools.jinja")]
    soak = "checks.soak = { seconds = 200, tool_chats = 32 }"
    result = lab.run(matrix=matrix(real_matrix, args, {"healthy": ""}, soak, only())).result("healthy", "soak")
    assert (result["verdict"], result.get("left_out")) == ("pass", None)
    assert result["figures"]["tool_chats"] == 32 and result["figures"]["tool_calls"] > 16


def test_a_soak_finds_the_chat_that_ends_before_its_call(lab, real_matrix):
    """One in 3, and not in 400, for which this server would need an hour."""
    args = ["--chat-template-file", attachments.write_template(lab.folder / "tools.jinja")]
    drafts = {"faulty": ', env.FAULT = "lost_call", env.LOST_CALL_EVERY = "3"'}
    run = lab.run(matrix=matrix(real_matrix, args, drafts, "checks.soak = { seconds = 1, tool_chats = 16 }", only()))
    result = run.result("faulty", "soak")
    assert (codes(result), codes(result, "both"), run.status) == (["missing_tool_call.under_load"], [], 1)
