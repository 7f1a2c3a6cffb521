"""Translates a chat to /v1/responses and /v1/messages, and their replies back. Both have parsers of their own."""

import json
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, ValidationError

from specconform._client import events
from specconform._evidence.chat import ChatReply, Route, ToolCall

Body = dict[str, Any]

_SHARED_KEYS = ("model", "temperature", "chat_template_kwargs")


class _Model(BaseModel):
    model_config = ConfigDict(strict=True, defer_build=True)


class _Usage(_Model):
    output_tokens: int | None = None


class _Text(_Model):
    text: str | None = None


class _Block(_Text):
    """A content block of a message, or an output item of a response."""

    type: str
    id: str | None = None
    name: str | None = None
    thinking: str | None = None
    input: object = None
    arguments: str | None = None
    content: list[_Text] | None = None
    summary: list[_Text] | None = None


class _Message(_Model):
    content: list[_Block]
    stop_reason: str | None = None
    usage: _Usage | None = None


class _MessageDelta(_Text):
    thinking: str | None = None
    partial_json: str | None = None
    stop_reason: str | None = None


class _MessageEvent(_Model):
    type: str
    index: int | None = None
    content_block: _Block | None = None
    delta: _MessageDelta | None = None
    usage: _Usage | None = None


class _Response(_Model):
    status: str | None = None
    output: list[_Block] | None = None
    usage: _Usage | None = None
    error: object = None


class _ResponseEvent(_Model):
    type: str
    item_id: str | None = None
    item: _Block | None = None
    delta: str | None = None
    response: _Response | None = None


class Translator(ABC):
    path: ClassVar[str]

    @abstractmethod
    def request(self, chat: Body) -> Body: ...

    def reply(self, messages: Sequence[Body], max_tokens: int, *, streamed: bool) -> ChatReply:
        """Raises BadReply. The prompt's tokens are left out: each route has its own way to count the cached ones."""
        # Older `openai` clients wrap the data of an event that has a name.
        messages = [each["data"] if each.keys() == {"event", "data"} else each for each in messages]
        for place, message in enumerate(messages):
            if message.get("type") == "error":
                raise events.error_inside(message, place)
        try:
            return self._streamed(messages, max_tokens) if streamed else self._whole(messages[0], max_tokens)
        except ValidationError as error:
            problem = error.errors()[0]
            what = f"{'.'.join(map(str, problem['loc']))}: {problem['msg'].lower()}"
            raise events.BadReply(f"the reply is not in the format of {self.path} ({what})") from error

    @abstractmethod
    def _whole(self, message: Body, max_tokens: int) -> ChatReply: ...

    @abstractmethod
    def _streamed(self, messages: Sequence[Body], max_tokens: int) -> ChatReply: ...


class _Messages(Translator):
    path = "/v1/messages"
    _FINISH: ClassVar = {"end_turn": "stop", "max_tokens": "length", "tool_use": "tool_calls"}

    def request(self, chat: Body) -> Body:
        body = {key: chat[key] for key in (*_SHARED_KEYS, "max_tokens") if key in chat}
        body["messages"] = [self._turn(message) for message in chat["messages"]]
        if tools := [tool["function"] for tool in chat.get("tools", ())]:
            named = ({key: tool[key] for key in ("name", "description")} for tool in tools)
            body["tools"] = [each | {"input_schema": t["parameters"]} for each, t in zip(named, tools, strict=True)]
            body["tool_choice"] = {"type": "any" if chat["tool_choice"] == "required" else "auto"}
        return body

    @staticmethod
    def _turn(message: Body) -> Body:
        if message["role"] == "tool":
            result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": message["content"]}
            return {"role": "user", "content": [result]}
        uses = [
            {"type": "tool_use", "id": call_id, "name": name, "input": json.loads(arguments)}
            for call_id, name, arguments in _calls_in(message)
        ]
        return {"role": message["role"], "content": uses or message["content"]}

    def _whole(self, message: Body, max_tokens: int) -> ChatReply:
        whole = _Message.model_validate(message)
        return _reply(
            [block.text for block in whole.content],
            [block.thinking for block in whole.content],
            [(block.name, json.dumps(block.input)) for block in whole.content if block.type == "tool_use"],
            self._FINISH.get(whole.stop_reason or "", whole.stop_reason),
            whole.usage,
        )

    def _streamed(self, messages: Sequence[Body], max_tokens: int) -> ChatReply:
        received = [_MessageEvent.model_validate(message) for message in messages]
        parts = [part for event in received if (part := event.content_block or event.delta)]
        uses: dict[int | None, _Block] = {}
        arguments: dict[int | None, str] = defaultdict(str)
        closed: set[int | None] = set()
        for event in received:
            if event.content_block and event.content_block.type == "tool_use":
                uses[event.index] = event.content_block
            elif event.type == "content_block_stop":
                closed.add(event.index)
            elif event.delta and event.index not in closed:  # a client runs the tool once its block has stopped
                arguments[event.index] += event.delta.partial_json or ""
        reason = next((event.delta.stop_reason for event in received if event.delta and event.delta.stop_reason), None)
        return _reply(
            [part.text for part in parts],
            [part.thinking for part in parts],
            [(block.name, arguments[index] or json.dumps(block.input)) for index, block in uses.items()],
            self._FINISH.get(reason or "", reason),
            next((event.usage for event in reversed(received) if event.usage), None),
        )


class _Responses(Translator):
    path = "/v1/responses"

    def request(self, chat: Body) -> Body:
        body = {key: chat[key] for key in _SHARED_KEYS if key in chat}
        items = [item for place, message in enumerate(chat["messages"]) for item in self._items(message, place)]
        body |= {"input": items, "max_output_tokens": chat["max_tokens"], "store": False}
        if tools := chat.get("tools"):
            body["tools"] = [{"type": "function", **tool["function"]} for tool in tools]
            body["tool_choice"] = chat["tool_choice"]
        return body

    @staticmethod
    def _items(message: Body, place: int) -> Iterator[Body]:
        for call_id, name, arguments in _calls_in(message):
            yield {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}
        if message["role"] == "tool":
            yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}
        elif message["role"] != "assistant":
            yield {"role": message["role"], "content": message["content"]}
        elif message["content"]:
            text = {"type": "output_text", "text": message["content"], "annotations": []}
            yield {
                "type": "message",
                "id": f"msg_{place}",
                "role": "assistant",
                "status": "completed",
                "content": [text],
            }

    def _whole(self, message: Body, max_tokens: int) -> ChatReply:
        whole = _Response.model_validate(message)
        items = whole.output or ()
        calls = [(item.name, item.arguments) for item in items if item.type == "function_call"]
        return _reply(
            [part.text for item in items if item.type == "message" for part in item.content or ()],
            [part.text for item in items if item.type == "reasoning" for part in item.content or item.summary or ()],
            calls,
            self._finish(whole, max_tokens, called=bool(calls)),
            whole.usage,
        )

    def _streamed(self, messages: Sequence[Body], max_tokens: int) -> ChatReply:
        received = [_ResponseEvent.model_validate(message) for message in messages]
        deltas: dict[str, list[str | None]] = defaultdict(list)
        calls: list[tuple[_Block, list[str]]] = []
        for event in received:
            deltas[event.type].append(event.delta)
            if event.item and event.item.type == "function_call" and event.type == "response.output_item.added":
                calls.append((event.item, []))
            elif calls and event.type == "response.function_call_arguments.delta":
                next((each for each in calls if each[0].id == event.item_id), calls[-1])[1].append(event.delta or "")
        done = [event.item for event in received if event.item and event.type == "response.output_item.done"]
        ended = [(item.name, item.arguments) for item in done if item.type == "function_call"]
        joined = [(item.name, "".join(parts)) for item, parts in calls]
        last = next((event.response for event in reversed(received) if event.response), _Response())
        return _reply(
            deltas["response.output_text.delta"],
            deltas["response.reasoning_text.delta"] or deltas["response.reasoning_summary_text.delta"],
            joined if any(parts for _, parts in calls) else ended,  # a call need not come in parts
            self._finish(last, max_tokens, called=bool(calls or ended)),
            last.usage,
        )

    @staticmethod
    def _finish(response: _Response, max_tokens: int, *, called: bool) -> str | None:
        if response.error:
            raise events.BadReply(str(events.error_inside(response.error)))
        if response.status not in ("completed", "incomplete"):
            return None
        # Not every engine calls a response incomplete that has met its limit.
        if response.status == "incomplete" or (response.usage and (response.usage.output_tokens or 0) >= max_tokens):
            return "length"
        return "tool_calls" if called else "stop"


TRANSLATORS: dict[Route | None, Translator] = {"responses": _Responses(), "messages": _Messages()}


def storable(text: str) -> str:
    """Half of a surrogate pair could not be stored."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _calls_in(message: Body) -> Iterator[tuple[str, str, str]]:
    for call in message.get("tool_calls", ()):
        yield call["id"], call["function"]["name"], call["function"]["arguments"]


def _reply(
    content: Sequence[str | None],
    reasoning: Sequence[str | None],
    calls: Sequence[tuple[str | None, str | None]],
    finish: str | None,
    usage: _Usage | None,
) -> ChatReply:
    return ChatReply(
        content=storable("".join(filter(None, content))),
        reasoning=storable("".join(filter(None, reasoning))),
        tool_calls=tuple(ToolCall(name=storable(name or ""), arguments=storable(text or "")) for name, text in calls),
        finish=finish,
        count=usage.output_tokens if usage else None,
        error=None if finish else "the reply ended without a finish reason",
    )
