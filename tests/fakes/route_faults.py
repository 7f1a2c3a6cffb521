"""The faults that fault_proxy.py plants on the chat routes."""

import itertools
import json
import os
import re

LOST_CALL_EVERY = int(os.environ.get("LOST_CALL_EVERY", 0))
_tool_chats = itertools.count(1)


def fails(fault, body):
    """Whether this request gets status 500."""
    with_adapter = re.search(rb'"scale": ?1', body)
    return bool(("image_fails" in fault and b'"image_url"' in body) or ("adapter_fails" in fault and with_adapter))


def is_open_question_with_adapter(asked):
    return len(asked.get("messages", ())) == 1 and any(each["scale"] for each in asked.get("lora", ()))


def with_fading_adapter(asked, ask):
    """As when the steps that verify drafts forget the adapter."""
    prompt, greedy = ask("/apply-template", asked)["prompt"], {"temperature": 0, "cache_prompt": False}
    first = ask("/completion", greedy | {"prompt": prompt, "n_predict": 1, "lora": asked["lora"]})["content"]
    without = [each | {"scale": 0} for each in asked["lora"]]
    rest = ask(
        "/completion", greedy | {"prompt": prompt + first, "n_predict": asked["max_tokens"] - 1, "lora": without}
    )
    finish = "length" if rest["stop_type"] == "limit" else "stop"
    choice = {"message": {"role": "assistant", "content": first + rest["content"]}, "finish_reason": finish}
    return {"choices": [choice], "usage": {"completion_tokens": 1 + rest["tokens_predicted"]}}


def edited(fault, path, body, reply):
    if "cut_arguments" in fault and path == "/v1/messages":
        events = reply.split(b"\n\n")
        last = [event for event in events if b"input_json_delta" in event][-1:]
        return b"\n\n".join(event for event in events if not last or event is not last[0])
    if "lost_call" in fault and path == "/v1/chat/completions" and next(_tool_chats) % LOST_CALL_EVERY == 0:
        streamed = json.loads(body).get("stream")
        choice = {"delta" if streamed else "message": {"role": "assistant", "content": ""}, "finish_reason": "stop"}
        ended = json.dumps({"choices": [choice], "usage": {"completion_tokens": 1}}).encode()
        return b"data: %b\n\n" % ended if streamed else ended
    return reply
