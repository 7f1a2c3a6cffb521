"""One process's share of a load: its connections, and how well it keeps up."""

import asyncio
import contextlib
import gc
import ssl
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from urllib.parse import urlsplit

from specconform._client.connection import Connection, Intake
from specconform._client.exchange import Endpoint, Exchange

WATCH_SECONDS = 0.1
_TICK_SECONDS = 0.01
_SWITCH_SECONDS = 0.0002


@dataclass(frozen=True)
class Vitals:
    last_progress: float
    last_excess: float
    lag: float
    busy: float  # the share of the time since the last look that this process spent on a CPU


class LoadWorker:
    def __init__(self, endpoint: Endpoint) -> None:
        self._url = urlsplit(endpoint.url)
        self._keep_alive = endpoint.keep_alive
        self._intake = Intake()
        self._idle: list[Connection] = []
        self._lateness = self._ticks = 0.0
        self._previous = (time.process_time(), time.perf_counter())
        self._tick_later()

    async def warm(self) -> None:
        with contextlib.suppress(OSError):  # the request that lacks a connection will say why
            self._idle.append(await self._connect())

    async def exchange(self, message: bytes, hang_up_after: int | None, allowance: int) -> Exchange:
        began = time.perf_counter()
        try:
            connection = self._idle_connection() or await self._connect()
        except OSError as error:
            return Exchange(began, time.perf_counter(), error=f"the connection broke: {error or type(error).__name__}")
        # Connecting counts as latency only where every request has to do it.
        started = time.perf_counter() if self._keep_alive else began
        exchange = await connection.exchange(message, hang_up_after, allowance, started)
        if self._keep_alive and connection.reusable:
            self._idle.append(connection)
        else:
            connection.close()
        return exchange

    def vitals(self) -> Vitals:
        cpu, wall = now = time.process_time(), time.perf_counter()
        busy = (cpu - self._previous[0]) / max(wall - self._previous[1], _TICK_SECONDS)
        self._previous = now
        lag = max(0, self._lateness / max(1, self._ticks))
        return Vitals(self._intake.last_progress, self._intake.last_excess, lag, busy)

    def close(self) -> None:
        self._timer.cancel()
        for connection in self._idle:
            connection.close()

    def _idle_connection(self) -> Connection | None:
        while self._idle:
            if (connection := self._idle.pop()).reusable:
                return connection
        return None

    async def _connect(self) -> Connection:
        secure = self._url.scheme == "https"
        _, connection = await asyncio.get_running_loop().create_connection(
            lambda: Connection(self._intake),
            self._url.hostname or "",
            self._url.port or (443 if secure else 80),
            ssl=_tls() if secure else None,
        )
        return connection

    def _tick_later(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick, time.perf_counter())

    def _tick(self, set_at: float) -> None:
        late = time.perf_counter() - set_at - _TICK_SECONDS
        # The ticks that a long block swallowed count too: on average they were half as late.
        missed = max(0, late) // _TICK_SECONDS
        self._lateness += late * (1 + missed / 2)
        self._ticks += 1 + missed
        self._tick_later()


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    """A garbage collection, or another thread's turn at the interpreter, would read as the server's latency."""
    collecting, interval = gc.isenabled(), sys.getswitchinterval()
    gc.disable()
    sys.setswitchinterval(_SWITCH_SECONDS)
    try:
        yield
    finally:
        sys.setswitchinterval(interval)
        if collecting:
            gc.enable()


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()
