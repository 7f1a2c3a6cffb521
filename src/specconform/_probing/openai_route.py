"""Timed requests that token ids cannot stand for, such as those with an image. They go to an OpenAI route."""

from collections.abc import Mapping
from typing import Any

from specconform._client.events import BadReply, Event, error_inside
from specconform._client.exchange import HttpRequest
from specconform.engines.client import Completion, CompletionRequest, EngineClient, arrivals


def http_request(client: EngineClient, request: CompletionRequest) -> HttpRequest:
    """On the engine's own route, unless the request has an `openai` body."""
    if request.openai is None:
        return client.request(request)
    path = "/v1/chat/completions" if "messages" in request.openai else "/v1/completions"
    body = client.openai_options(path, request.stream) | {"max_tokens": request.max_tokens, **request.openai}
    if request.stream:
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    return HttpRequest(path, body, request.stream)


def completion(client: EngineClient, events: list[Event]) -> Completion:
    """It has no token ids, and a message with text counts as the arrival of one token."""
    messages = [message for _, message in events]
    choices = [(stamp, choice) for stamp, message in events for choice in message.get("choices") or ()]
    reason = next((choice["finish_reason"] for _, choice in choices if choice.get("finish_reason")), None)
    if isinstance(reason, dict):  # an engine's own, which holds a status and a message
        raise error_inside(reason, len(events) - 1)
    if reason in (None, "abort", "error"):
        raise BadReply(
            "the reply ended without a finish reason" if reason is None else f"the reply ended with {reason!r}"
        )
    if not (usage := next((message["usage"] for message in reversed(messages) if message.get("usage")), None)):
        raise BadReply("the reply has no usage, so its tokens cannot be counted")
    parts = [(stamp, *_texts(choice)) for stamp, choice in choices]
    return Completion(
        tokens=(),
        count=usage.get("completion_tokens") or 0,
        finish="length" if reason == "length" else "stop",
        text="".join(answer for _, _, answer in parts),
        arrivals=arrivals((stamp, int(bool(reasoning or answer))) for stamp, reasoning, answer in parts),
        drafts=client.openai_drafts(messages),
        cached=(usage.get("prompt_tokens_details") or {}).get("cached_tokens"),
        reasoning="".join(reasoning for _, reasoning, _ in parts),
        prompt_tokens=usage.get("prompt_tokens"),
    )


def _texts(choice: Mapping[str, Any]) -> tuple[str, str]:
    """Its reasoning, and its answer with any tool calls."""
    part = choice.get("delta") or choice.get("message") or {"content": choice.get("text")}
    calls = (call.get("function") or {} for call in part.get("tool_calls") or ())
    called = "".join(call.get(key) or "" for call in calls for key in ("name", "arguments"))
    return part.get("reasoning") or part.get("reasoning_content") or "", (part.get("content") or "") + called
