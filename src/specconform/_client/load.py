"""Sends timed requests. Bytes are stamped as they arrive and parsed later, so parsing never delays a reading."""

import asyncio
import json
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from specconform._client.control import authorization

if TYPE_CHECKING:
    import aiohttp

_MAX_REPLY_BYTES = 2**28
_WATCH_SECONDS = 0.1
# Requests that all start in one instant queue in the client, and that would read as the server's latency.
_START_GAP_SECONDS = 0.001


@dataclass(frozen=True)
class Request:
    path: str
    body: dict[str, Any]
    streamed: bool
    hang_up_after: int | None = None  # drop the connection after this many reads


@dataclass(slots=True)
class Exchange:
    started: float
    ended: float = 0
    status: int | None = None
    chunks: list[tuple[float, bytes]] = field(default_factory=list)
    error: str | None = None
    hung_up: bool = False

    @property
    def body(self) -> bytes:
        return b"".join(data for _, data in self.chunks)


@dataclass(frozen=True)
class Endpoint:
    url: str
    api_key: str | None
    keep_alive: bool
    request_seconds: float
    stall_seconds: float


@dataclass
class Load:
    """One exchange for each request that was sent, in order. Once the server stalls or dies, no more are."""

    exchanges: list[Exchange] = field(default_factory=list)
    stall: str | None = None
    lag: float = 0  # the mean seconds by which the event loop was late: how stale a stamp can be
    busy: float = 0  # the share of wall time that the busiest client process spent on CPU


def send(
    endpoint: Endpoint,
    requests: Sequence[Request],
    concurrency: int,
    keep_going: Callable[[int], bool],
    *,
    seconds: float | None = None,
) -> Load:
    """Keep `concurrency` requests in flight, and start none once `seconds` have passed.

    `keep_going` gets the number finished, ten times a second.
    """
    import uvloop

    return uvloop.run(_Sender(endpoint, requests, keep_going).run(concurrency, seconds))


class _Sender:
    def __init__(self, endpoint: Endpoint, requests: Sequence[Request], keep_going: Callable[[int], bool]) -> None:
        self._endpoint = endpoint
        self._keep_going = keep_going
        self._queue: Iterator[tuple[Request, bytes]] = iter([(r, json.dumps(r.body).encode()) for r in requests])
        # An unstreamed request is silent until it ends, so only its own deadline can tell that it hangs.
        self._streamed = all(request.streamed for request in requests)
        self._load = Load()
        self._finished = 0
        self._last_progress = time.perf_counter()

    async def run(self, concurrency: int, seconds: float | None) -> Load:
        import aiohttp

        began, cpu = time.perf_counter(), time.process_time()
        self._deadline = math.inf if seconds is None else began + seconds
        lateness: list[float] = []
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, force_close=not self._endpoint.keep_alive),
            headers={"Content-Type": "application/json", "Accept-Encoding": "identity"}
            | authorization(self._endpoint.api_key),
            timeout=aiohttp.ClientTimeout(total=self._endpoint.request_seconds),
        ) as session:
            workers = [asyncio.create_task(self._work(session, n * _START_GAP_SECONDS)) for n in range(concurrency)]
            everyone = asyncio.gather(*workers)
            try:
                while not everyone.done() and self._healthy():
                    due = time.perf_counter() + _WATCH_SECONDS
                    await asyncio.wait([everyone], timeout=_WATCH_SECONDS)
                    lateness.append(max(0, time.perf_counter() - due))
                if everyone.done():
                    everyone.result()
            finally:
                everyone.cancel()
                await asyncio.gather(everyone, *workers, return_exceptions=True)
        self._load.lag = sum(lateness) / max(1, len(lateness))
        self._load.busy = (time.process_time() - cpu) / (time.perf_counter() - began)
        return self._load

    def _healthy(self) -> bool:
        # Any request's progress counts: one that waits its turn on a busy server has not stalled.
        if self._streamed and time.perf_counter() - self._last_progress > self._endpoint.stall_seconds:
            self._load.stall = f"no token came for {self._endpoint.stall_seconds:g} s (timeouts.stall)"
        return self._load.stall is None and self._keep_going(self._finished)

    async def _work(self, session: "aiohttp.ClientSession", delay: float) -> None:
        import aiohttp

        await asyncio.sleep(delay)
        for request, body in self._queue:
            if time.perf_counter() > self._deadline:
                return
            exchange = Exchange(started=time.perf_counter(), error="cut off")
            self._load.exchanges.append(exchange)
            try:
                url = self._endpoint.url + request.path
                async with session.post(url, data=body, allow_redirects=False) as response:
                    exchange.status = response.status
                    exchange.error = await self._receive(response, request, exchange)
            except TimeoutError:
                exchange.error = f"a request took over {self._endpoint.request_seconds:g} s (timeouts.request)"
                self._load.stall = exchange.error
            except (aiohttp.ClientError, OSError) as error:
                exchange.error = f"the connection broke: {error or type(error).__name__}"
            finally:
                exchange.ended = time.perf_counter()
            self._finished += 1
            if self._load.stall:
                return

    async def _receive(self, response: "aiohttp.ClientResponse", request: Request, exchange: Exchange) -> str | None:
        received = 0
        while data := await response.content.readany():
            now = time.perf_counter()
            exchange.chunks.append((now, data))
            if data.strip(b":\r\n "):  # a keep-alive comment is no sign of life
                self._last_progress = now
            if len(exchange.chunks) == request.hang_up_after:
                response.close()
                exchange.hung_up = True
                break
            if (received := received + len(data)) > _MAX_REPLY_BYTES:
                exchange.chunks.clear()
                return f"the reply did not end within {_MAX_REPLY_BYTES:,} bytes"
        return None
