"""Turns stamped bytes into the JSON messages that they carry."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import orjson

from specconform._client.exchange import Chunk, Exchange

Event = tuple[float, dict[str, Any]]

_SHOWN = 300
# OpenAI's own errors carry a type and no status.
_REFUSING_TYPES = ("invalid_request_error", "BadRequestError")
# Some engines open a stream with an empty message before they look at the request.
_OPENING_MESSAGES = 1


class BadReply(Exception):
    """The request failed. `status` is the HTTP status, or the one that an error inside an HTTP 200 names."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def messages(exchange: Exchange, streamed: bool) -> list[Event]:
    """Each message, with the time at which its last byte came."""
    if exchange.status not in (None, 200):
        said = exchange.error or exchange.body[:_SHOWN].decode(errors="replace")
        raise BadReply(f"HTTP {exchange.status}: {said}", exchange.status)
    payloads = server_sent(exchange.chunks) if streamed else iter([(exchange.ended, exchange.body)])
    if exchange.error:  # only a refusal at its start is worth reading
        payloads = itertools.islice(payloads, _OPENING_MESSAGES + 1 if streamed else 0)
    events: list[Event] = []
    try:
        for stamp, payload in payloads:
            if payload != b"[DONE]":
                events.append((stamp, _parse(payload)))
    except _ErrorMessage as sent:
        raise error_inside(sent.error, len(events)) from None
    if exchange.error:
        raise BadReply(exchange.error)
    if not events and not exchange.hung_up:
        raise without_messages(exchange.body)
    return events


def error_in(message: dict[str, Any]) -> object | None:
    """The error that a message carries, in the nested form or the flat one."""
    if message.get("object") == "error" or (isinstance(message.get("error"), str) and message["error"]):
        return message
    return message.get("error") or None


def error_inside(error: object, earlier_messages: int = 0) -> BadReply:
    """For an error inside an HTTP 200. Once a reply is under way the server has taken the request, and lost it."""
    if not isinstance(error, dict):
        return BadReply(f"error inside an HTTP 200: {str(error)[:_SHOWN]}")
    status, said = _status_of(error), str(error.get("message") or error.get("error") or error)[:_SHOWN]
    name = f"error {status}" if status else "error"
    if earlier_messages > _OPENING_MESSAGES:
        return BadReply(f"{name} inside an HTTP 200, after {earlier_messages} messages of the reply: {said}")
    return BadReply(f"{name} inside an HTTP 200: {said}", status)


def without_messages(body: bytes) -> BadReply:
    """Why a stream held no message. A server may refuse it with an `error:` line, or in plain JSON."""
    try:
        with contextlib.suppress(BadReply):
            list(server_sent([(0, body + b"\n")]))
            _parse(body)
    except _ErrorMessage as sent:
        return error_inside(sent.error)
    shown = body.strip()[:_SHOWN].decode(errors="replace")
    return BadReply(f"the reply was empty of messages: {shown}" if shown else "the reply was empty")


def _status_of(error: dict[str, Any]) -> int | None:
    for key in ("status_code", "code", "status"):
        if re.fullmatch("[45][0-9][0-9]", code := str(error.get(key))):
            return int(code)
    return 400 if error.get("type") in _REFUSING_TYPES else None


class _ErrorMessage(Exception):
    def __init__(self, error: object) -> None:
        self.error = error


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
                raise _ErrorMessage(_error_line(line[6:].strip()))


def _error_line(payload: bytes) -> object:
    try:
        error = _parse_leniently(payload)
    except BadReply:
        return payload.decode(errors="replace")
    return (error_in(error) or error) if isinstance(error, dict) else error


def _parse(payload: bytes) -> dict[str, Any]:
    try:
        message = orjson.loads(payload)
    except ValueError:
        message = _parse_leniently(payload)
    if not isinstance(message, dict):
        raise BadReply(f"not a JSON object: {payload[:200]!r}")
    if message.get("error") or message.get("object") == "error":
        raise _ErrorMessage(error_in(message))
    return message


def _parse_leniently(payload: bytes) -> Any:
    """Slower, but it takes NaN, and text that was cut in the middle of a character."""
    try:
        return json.loads(payload.decode(errors="replace"))
    except (ValueError, RecursionError) as error:
        raise BadReply(f"not JSON: {payload[:200]!r}") from error
