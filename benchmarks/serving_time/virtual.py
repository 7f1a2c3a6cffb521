"""`specconform run` in virtual time, with its connections led to a simulated server in the same process.

The clock moves only when all are waiting, so the times do not depend on this machine. Any release can run this file.
"""

import asyncio
import json
import math
import re
import selectors
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any
from unittest import mock

import httpx
import httpx2  # the openai client's

from .server import Server

_now = 0.0
_servers: dict[int, Server] = {}  # by port
_tally = Counter[str]()
_by_step: dict[str, Counter[str]] = defaultdict(Counter)
_step = ""


def _server_at(port: int | None) -> Server:
    if port not in _servers:
        boots = Path("boots").read_text().splitlines() if Path("boots").exists() else []
        if port is None or not (flags := next((line for line in boots if f"--port {port} " in line), None)):
            raise httpx.ConnectError("it has not started")
        k = re.search(r'"num_speculative_tokens": (\d+)', flags)
        _servers[port] = Server(int(k[1]) if k else 0, _tally)
    return _servers[port]


class _Selector(selectors.SelectSelector):
    def select(self, timeout: float | None = None) -> list[Any]:
        global _now
        assert timeout is not None, "nothing is left to wait for"
        _now += timeout
        return []


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        super().__init__(_Selector())

    def time(self) -> float:
        return _now

    def run_in_executor(self, executor: Any, func: Callable[..., Any], *args: Any) -> Any:  # type: ignore[override]
        (done := self.create_future()).set_result(func(*args))
        return done

    async def create_connection(self, factory: Any, host: str, port: int, **_: Any) -> Any:  # type: ignore[override]
        transport = _Transport(_server_at(port), protocol := factory())
        protocol.connection_made(transport)
        return transport, protocol


class _Transport:
    """For the load client."""

    def __init__(self, server: Server, protocol: asyncio.Protocol) -> None:
        self._server, self._protocol, self._closed = server, protocol, False
        self._answering: asyncio.Task[None] | None = None

    def write(self, message: bytes) -> None:
        head, _, body = message.partition(b"\r\n\r\n")
        self._answering = asyncio.create_task(self._answer(head.split()[1].decode(), json.loads(body)))

    async def _answer(self, path: str, body: dict[str, Any]) -> None:
        stream, receive = _Stream(self._server, path, body), self._protocol.data_received
        receive(b"HTTP/1.1 %d -\r\nTransfer-Encoding: chunked\r\n\r\n" % stream.status)
        async for data in stream:
            receive(b"%x\r\n%s\r\n" % (len(data), data))
        receive(b"0\r\n\r\n")

    def is_closing(self) -> bool:
        return self._closed

    def abort(self) -> None:
        self._closed = True
        if self._answering:
            self._answering.cancel()


class _Stream(httpx.AsyncByteStream, httpx2.AsyncByteStream):
    def __init__(self, server: Server, path: str, body: dict[str, Any]) -> None:
        self._server, self._path, self._body, self.status = server, path, body, server.status(path, body)

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._server.answer(self._path, self._body) if self.status == 200 else self._refusal()

    async def _refusal(self) -> AsyncIterator[bytes]:
        yield json.dumps({"error": {"message": "refused", "code": self.status}}).encode()


def _control(_: object, request: httpx.Request) -> httpx.Response:
    page = _server_at(request.url.port).control(request.url.path, json.loads(request.read() or "{}"))
    return httpx.Response(200, text=page)


def _chats(library: Any) -> Callable[[object, Any], Any]:
    async def handle(_: object, request: Any) -> Any:
        stream = _Stream(_server_at(request.url.port), request.url.path, body := json.loads(await request.aread()))
        kind = "text/event-stream" if body.get("stream") and stream.status == 200 else "application/json"
        return library.Response(stream.status, headers={"Content-Type": kind}, stream=stream)

    return handle


def _sleep(seconds: float, sleep: Callable[[float], None] = time.sleep) -> None:
    global _now
    _now += seconds if threading.current_thread() is threading.main_thread() else 0
    sleep(seconds)


def _begin(step: str) -> None:
    global _step
    _by_step[_step].update(_tally)
    _tally.clear()
    _step = step


def main() -> int:
    from specconform._base import progress
    from specconform._cli import main as specconform

    (log,) = (each for each in vars(progress).values() if hasattr(each, "ticking"))
    say = log.__call__

    def note_and_say(self: object, step: str) -> None:
        _begin(step)
        say(self, step)

    log.__call__ = note_and_say
    replaced = {
        "time.perf_counter": lambda: _now,
        "time.process_time": lambda: 0.0,
        "time.sleep": _sleep,
        "uvloop.run": asyncio.run,
        "asyncio.events.new_event_loop": _Loop,
        "httpx.HTTPTransport.handle_request": _control,
        "httpx2.AsyncHTTPTransport.handle_async_request": _chats(httpx2),
        "httpx.AsyncHTTPTransport.handle_async_request": _chats(httpx),
    }
    if Path(progress.__file__).with_name("clock.py").exists():  # it would take a leap for a suspension
        replaced["specconform._base.clock._SHORTEST_SUSPENSION"] = math.inf
    for name, replacement in replaced.items():
        mock.patch(name, replacement).start()
    status = specconform(["run", *sys.argv[1:]])
    _begin("")
    Path("traffic.json").write_text(json.dumps(_by_step))
    return status


if __name__ == "__main__":
    sys.exit(main())
