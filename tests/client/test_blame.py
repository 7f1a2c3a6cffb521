"""A refusal is the server's right, a malformed reply is its failure, and a bug of ours is neither."""

import copy

import pytest
from replies import CHAT_END, CHAT_TOKEN, HEAD, TOKEN, last, stream, whole

from specconform._client.control import ControlError
from specconform._client.events import BadReply
from specconform._evidence.chat import ChatRequest
from specconform._evidence.traffic import Reply
from specconform._probing import chat
from specconform._probing.faults import Interrupted
from specconform.checks._shared.batches import BatchSender
from specconform.engines.client import CompletionRequest
from specconform.engines.llamacpp.client import LlamaCppClient
from specconform.engines.sglang import SglangClient
from specconform.engines.vllm import VllmClient

STREAMED = CompletionRequest("p", (1, 2), 4, stream=True)
QUESTION = ChatRequest(topic="t", body={"messages": [{"role": "user", "content": "hi"}], "max_tokens": 4})


def aborted(status):
    reason = {"type": "abort", "status_code": status, "message": "no logprobs here"}
    return {"text": "", "output_ids": [], "meta_info": {"completion_tokens": 0, "finish_reason": reason}}


def error(code):
    return {"error": {"message": "no logprobs here", "code": code}}


@pytest.mark.parametrize(
    ("client", "message", "kind"),
    [
        (SglangClient, aborted(400), "error"),
        (SglangClient, aborted(503), "request"),
        (SglangClient, aborted(None), "request"),
        (VllmClient, error(400), "error"),
        (VllmClient, error(429), "request"),
        (LlamaCppClient, error(400), "error"),
        (LlamaCppClient, error(500), "request"),
    ],
)
def test_a_trial_is_refused_or_failed_by_the_status_inside_a_200(session_on, client, message, kind):
    rejection = (
        BatchSender(session_on(lambda _: stream(message), client), tolerant=True).send("k", [STREAMED]).rejection
    )
    assert (rejection.kind, "no logprobs here" in rejection.message) == (kind, True)


def test_a_refusal_does_not_hide_a_failure_in_the_same_batch(session_on):
    session = session_on(lambda body: stream(error(body["n_predict"])))
    fault = session.attempt([CompletionRequest("p", (1,), code, stream=True) for code in (400, 500)], 1).fault
    assert (fault.kind, '"n_predict":500' in fault.request) == ("request", True)


def test_a_control_route_can_refuse_inside_a_200(session_on):
    with pytest.raises(ControlError, match="no logprobs here") as raised:
        session_on(lambda _: whole(error(400))).client.encode_text("a")
    assert raised.value.status == 400


ABORTED_CHOICE = {"choices": [{"finish_reason": aborted(400)["meta_info"]["finish_reason"]}]}


@pytest.mark.parametrize(
    ("writes", "streamed", "refused"),
    [
        (stream(error(400)), True, True),
        (stream({"object": "error", **error(400)["error"]}), True, True),
        (stream(ABORTED_CHOICE), True, True),
        ([HEAD, b'error: {"code": 400, "message": "no logprobs here"}\n\n', None], True, True),
        (whole(error(400)), True, True),
        (whole(error(400)), False, True),
        (whole(error(500)), False, False),
        (stream(error(501)), True, False),
        (stream(CHAT_TOKEN, CHAT_TOKEN, error(400)), True, False),
    ],
)
def test_the_openai_routes_follow_the_same_rule(session_on, writes, streamed, refused):
    with chat.chatting(session_on(lambda _: writes)) as client:
        answer = client.ask(QUESTION, stream=streamed)
    assert (answer.refused, "no logprobs here" in answer.error) == (refused, True)


@pytest.mark.parametrize("bug", [KeyError, TypeError, ZeroDivisionError])
def test_a_bug_in_our_parser_is_an_error_with_its_traceback_and_no_refusal(session_on, monkeypatch, bug):
    def broken(*_):
        raise bug("planted")

    monkeypatch.setattr(LlamaCppClient, "_drafts", broken)
    monkeypatch.setattr(chat, "_text", broken)
    session = session_on(lambda body: stream(CHAT_TOKEN, CHAT_END) if "messages" in body else stream(TOKEN, last(1)))
    with pytest.raises(Interrupted) as native:
        BatchSender(session, tolerant=True).send("k", [STREAMED])
    with pytest.raises(Interrupted) as openai, chat.chatting(session) as client:
        client.ask(QUESTION, stream=True)
    for fault in native.value.fault, openai.value.fault:
        assert (fault.kind, "in broken" in fault.traceback, bug.__name__ in fault.message) == ("error", True, True)


@pytest.mark.parametrize(
    "writes",
    [
        stream({"choices": [{"delta": {"content": 5}, "finish_reason": "stop"}]}),
        stream({"choices": "none"}),
        stream(CHAT_END | {"timings": {"draft_n": "many"}}),
        stream([1]),
        stream(CHAT_TOKEN),
        [HEAD, b"data: <html>\n\n", None],
    ],
)
def test_a_malformed_or_cut_chat_reply_is_the_engines_failure(session_on, writes):
    with chat.chatting(session_on(lambda _: writes)) as client:
        answer = client.ask(QUESTION, stream=True)
    assert (bool(answer.error), answer.refused) == (True, False)


_OPTION = {"id": 1, "logprob": -0.5}
_COUNTS = {"spec_verify_ct": 1, "spec_num_correct_drafts": 1, "spec_num_proposed_drafts": 3}
WELL_FORMED = {
    LlamaCppClient: [
        TOKEN | {"completion_probabilities": [_OPTION | {"top_logprobs": [dict(_OPTION)]}]},
        last(1) | {"timings": {"prompt_n": 2, "draft_n": 3, "draft_n_accepted": 0}},
    ],
    VllmClient: [
        {
            "choices": [
                {
                    "text": "a",
                    "token_ids": [1],
                    "finish_reason": "length",
                    "logprobs": {"token_logprobs": [-0.5], "top_logprobs": [{"token_id:1": -0.5}]},
                    "prompt_logprobs": [None, {"2": {"logprob": -0.5}}],
                }
            ]
        },
        {"choices": [], "usage": {"completion_tokens": 1}},
    ],
    SglangClient: [
        {
            "text": "a",
            "output_ids": [1],
            "meta_info": _COUNTS
            | {
                "completion_tokens": 1,
                "finish_reason": {"type": "length"},
                "spec_correct_drafts_histogram": [0, 1],
                "output_token_logprobs": [[-0.5, 1, None]],
                "output_top_logprobs": [[[-0.5, 1, None]]],
                "input_token_logprobs": [[None, 1, None], [-0.5, 2, None]],
                "input_top_logprobs": [None, [[-0.5, 2, None]]],
            },
        }
    ],
}


def damaged(value):
    """Every copy of it with one part left out, or of another type."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        without = copy.copy(value)
        del without[key]
        yield without
        for other in (None, "x", 1.5, [], [[]], {"x": {}}, *damaged(value[key])):
            changed = copy.copy(value)
            changed[key] = other
            yield changed


@pytest.mark.parametrize("options", [{}, {"logprobs": True}, {"score_last": 1}])
@pytest.mark.parametrize("engine", WELL_FORMED)
def test_whatever_a_parser_trips_over_is_named_as_a_violation_of_the_format(engine, options):
    client, request = engine(None, 3), CompletionRequest("p", (1, 2), 1, **options)
    assert client.format_error(request, WELL_FORMED[engine]) is None
    tripped = 0
    for messages in damaged(WELL_FORMED[engine]):
        if not messages or not all(isinstance(message, dict) for message in messages):
            continue
        try:
            completion = client.completion(request, [(0, message) for message in messages])
            Reply(prompt_id="p", prompt_tokens=2, max_tokens=1, tokens=completion.tokens, count=completion.count)
        except BadReply:
            pass
        except Exception:
            tripped += 1
            assert client.format_error(request, messages), messages
    assert tripped > 20
