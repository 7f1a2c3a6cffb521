"""The stand-in's replies on the OpenAI routes: it thinks if it may, and then repeats its earlier answer."""

import itertools
import json
from collections.abc import Mapping
from typing import Any

from specconform._evidence.chat import ChatReply, ToolCall
from specconform._probing.stand_in import model

_WORD = " word"


def reply(body: Mapping[str, Any], vocabulary: model.Vocabulary, *, thinking: bool, calls_tools: bool) -> ChatReply:
    earlier = [message for message in body.get("messages", ()) if message["role"] == "assistant"]
    calls = [call["function"] for message in earlier for call in message.get("tool_calls") or ()]
    if calls and not calls_tools:
        return ChatReply(content=_WORD, finish="stop", count=2)
    content = "" if calls or not earlier else model.text_of(earlier[0])
    if schema := body.get("response_format", {}).get("json_schema", {}).get("schema"):
        content = json.dumps(_instance(schema))
    made = tuple(ToolCall(name=call["name"], arguments=_arguments(body, call["arguments"])) for call in calls)
    thought, limit = model.THINKING_TOKENS * thinking, body["max_tokens"]
    count = thought + len(vocabulary.encode(content + "".join(call.arguments for call in made))) + 1
    if count > limit or not (content or made):
        thought = min(thought, limit)
        return ChatReply(reasoning=_WORD * thought, content=_WORD * (limit - thought), finish="length", count=limit)
    finish = "tool_calls" if made else "stop"
    return ChatReply(reasoning=_WORD * thought, content=content, tool_calls=made, finish=finish, count=count)


def _arguments(body: Mapping[str, Any], earlier: str) -> str:
    forced = body.get("tools") and body.get("tool_choice", "auto") != "auto"
    return json.dumps(_instance(body["tools"][0]["function"]["parameters"])) if forced else earlier


def _instance(schema: Mapping[str, Any]) -> object:
    if "enum" in schema:
        return schema["enum"][0]
    if "properties" in schema:
        return {key: _instance(part) for key, part in schema["properties"].items()}
    if "items" in schema:
        return list(itertools.repeat(_instance(schema["items"]), schema.get("minItems", 1)))
    return {"string": "text", "boolean": True}.get(str(schema.get("type")), 1)


def on_the_wire(answer: ChatReply) -> dict[str, Any]:
    message = {"content": answer.content, "reasoning": answer.reasoning}
    usage = {"prompt_tokens": answer.prompt_tokens, "completion_tokens": answer.count}
    return {"choices": [{"message": message, "finish_reason": answer.finish}], "usage": usage}
