"""Turns stamped bytes into the JSON messages that they carry."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from specconform._client.load import Exchange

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
        raise BadReply("the reply was empty")
    return events


def server_sent(chunks: Iterable[tuple[float, bytes]]) -> Iterator[tuple[float, bytes]]:
    """The payload of each `data:` line. The engines put one whole message on a line."""
    partial: list[bytes] = []
    for stamp, data in chunks:
        *ends, rest = data.split(b"\n")
        for end in ends:
            field, _, payload = b"".join([*partial, end]).partition(b":")
            partial.clear()
            if field == b"error":
                raise BadReply(f"error in the stream: {payload.strip()[:300].decode(errors='replace')}")
            if field == b"data":
                yield stamp, payload.strip()
        partial.append(rest)


def _parse(payload: bytes) -> dict[str, Any]:
    try:
        message = json.loads(payload.decode(errors="replace"))
    except (ValueError, RecursionError) as error:
        raise BadReply(f"not JSON: {payload[:200]!r}") from error
    if not isinstance(message, dict):
        raise BadReply(f"not a JSON object: {payload[:200]!r}")
    if message.get("error") or message.get("object") == "error":
        raise BadReply(f"error inside an HTTP 200: {str(message.get('error') or message)[:300]}")
    return message
