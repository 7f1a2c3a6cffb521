"""Raw replies for the scripted server of tests/client."""

import json

HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close\r\n\r\n"
TOKEN = {"tokens": [1], "content": "a"}
CHAT_TOKEN = {"choices": [{"delta": {"content": "a"}}]}
CHAT_END = {"choices": [{"delta": {}, "finish_reason": "length"}]}


def last(count):
    return {"tokens": [], "content": "", "stop_type": "limit", "tokens_predicted": count, "timings": {}}


def line(message):
    return b"data: %b\n\n" % json.dumps(message).encode()


def stream(*messages):
    return [HEAD, *map(line, messages), None]


def whole(message):
    return [HEAD, json.dumps(message).encode(), None]
