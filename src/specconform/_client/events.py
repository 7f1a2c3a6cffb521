"""Turns stamped bytes into the JSON messages that they carry."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import orjson

from specconform._client.exchange import Chunk, Exchange

Event = tuple[float, dict[str, Any]]


class BadReply(Exception):
    """The request failed, whatever its HTTP status said."""


def messages(exchange: Exchange, streamed: bool) -> list[Event]:
    """Each message, with the time at which its last byte came."""
    if exchange.error:
        raise BadReply(exchange.error)
    if exchange.status != 200:
        raise BadReply(f"HTTP {exchange.status}: {exchange.body[:300].decode(errors='replace')}")
    payloads = server_sent(exchange.chunks) if streamed else [(exchange.ended, exchange.body)]
    events = [(stamp, _parse(payload)) for stamp, payload in payloads if payload != b"[DONE]"]
    if not events and not exchange.hung_up:
        body = exchange.body.strip()[:300].decode(errors="replace")
        raise BadReply(f"the reply was empty of messages: {body}" if body else "the reply was empty")
    return events


def server_sent(chunks: Iterable[Chunk]) -> Iterator[tuple[float, bytes]]:
    """The payload of each `data:` line. The engines put one whole message on a line."""
    partial: list[bytes] = []
    for stamp, data in chunks:
        lines = data.split(b"\n")
        rest = lines.pop()
        if partial and lines:
            lines[0] = b"".join([*partial, lines[0]])
            partial.clear()
        if rest:
            partial.append(rest)
        for line in filter(None, lines):
            if line.startswith(b"data:"):
                yield stamp, line[5:].strip()
            elif line.startswith(b"error:"):
                raise BadReply(f"error in the stream: {line[6:].strip()[:300].decode(errors='replace')}")


def _parse(payload: bytes) -> dict[str, Any]:
    try:
        message = orjson.loads(payload)
    except ValueError:
        message = _parse_leniently(payload)
    if not isinstance(message, dict):
        raise BadReply(f"not a JSON object: {payload[:200]!r}")
    if message.get("error") or message.get("object") == "error":
        raise BadReply(f"error inside an HTTP 200: {str(message.get('error') or message)[:300]}")
    return message


def _parse_leniently(payload: bytes) -> Any:
    """Slower, but it takes NaN, and text that was cut in the middle of a character."""
    try:
        return json.loads(payload.decode(errors="replace"))
    except (ValueError, RecursionError) as error:
        raise BadReply(f"not JSON: {payload[:200]!r}") from error
