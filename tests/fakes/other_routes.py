"""/v1/responses and /v1/messages for a fake server, built on its chats as the engines build them."""

import itertools
import json

_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}


def as_chat(path, body):
    chat = {key: body[key] for key in ("stream", "chat_template_kwargs") if key in body}
    chat["max_tokens"] = body.get("max_tokens") or body["max_output_tokens"]
    chat["messages"] = []
    for item in body["messages" if path == "/v1/messages" else "input"]:
        blocks = item["content"] if isinstance(item.get("content"), list) else [item]
        calls = [
            {"function": {"arguments": block.get("arguments") or json.dumps(block["input"])}}
            for block in blocks
            if block.get("type") in ("tool_use", "function_call")
        ]
        if calls and "tool_calls" in chat["messages"][-1]:
            chat["messages"][-1]["tool_calls"] += calls
        else:
            text = blocks[0].get("text") or blocks[0].get("content") or ""
            chat["messages"].append({"content": text} | ({"tool_calls": calls} if calls else {}))
    if "tools" in body:
        chat["tools"] = [{"function": {"parameters": t.get("input_schema") or t["parameters"]}} for t in body["tools"]]
        chat["tool_choice"] = "auto" if body["tool_choice"] in ("auto", {"type": "auto"}) else "required"
    return chat


def _blocks(deltas):
    """Each as its kind, its name and the parts of its text."""
    blocks = []
    for delta in deltas:
        ((field, text),) = delta.items()
        function = text[0]["function"] if field == "tool_calls" else {"arguments": text}
        if "name" in function or not blocks or blocks[-1][0] != field:
            blocks.append((field, function.get("name"), []))
        blocks[-1][2].append(function["arguments"])
    return blocks


def whole(path, deltas, finish, count):
    blocks = [(field, name, "".join(parts)) for field, name, parts in _blocks(deltas)]
    usage = {"output_tokens": count}
    if path == "/v1/messages":
        content = [
            {"type": "tool_use", "name": name, "input": json.loads(text) if finish != "length" else {}}
            if name
            else {"type": "text", "text": text}
            if field == "content"
            else {"type": "thinking", "thinking": text}
            for field, name, text in blocks
        ]
        return {"type": "message", "content": content, "stop_reason": _STOP_REASONS[finish], "usage": usage}
    output = [
        {"type": "function_call", "name": name, "arguments": text}
        if name
        else {"type": "message" if field == "content" else "reasoning", "content": [{"text": text}]}
        for field, name, text in blocks
    ]
    return {"status": "incomplete" if finish == "length" else "completed", "output": output, "usage": usage}


def streamed(path, deltas, finish, count):
    last = whole(path, [], finish, count)
    if path == "/v1/messages":
        blocks = itertools.starmap(_message_events, enumerate(_blocks(deltas)))
        end = {"type": "message_delta", "delta": {"stop_reason": last["stop_reason"]}, "usage": last["usage"]}
        return [{"type": "message_start"}, *itertools.chain(*blocks), end, {"type": "message_stop"}]
    items = itertools.starmap(_response_events, enumerate(_blocks(deltas)))
    return [*itertools.chain(*items), {"type": f"response.{last['status']}", "response": last}]


def _message_events(index, block):
    field, name, parts = block
    key = "partial_json" if name else "text" if field == "content" else "thinking"
    start = {"type": "tool_use", "name": name, "input": {}} if name else {"type": key, key: ""}
    yield {"type": "content_block_start", "index": index, "content_block": start}
    yield from ({"type": "content_block_delta", "index": index, "delta": {key: part}} for part in parts)
    yield {"type": "content_block_stop", "index": index}


def _response_events(index, block):
    field, name, parts = block
    if name:
        yield {"type": "response.output_item.added", "item": {"type": "function_call", "id": str(index), "name": name}}
    kind = "function_call_arguments" if name else "output_text" if field == "content" else "reasoning_text"
    yield from ({"type": f"response.{kind}.delta", "item_id": str(index), "delta": part} for part in parts)
