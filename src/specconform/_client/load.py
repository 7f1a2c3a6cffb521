"""Sends timed requests. Bytes are stamped as they arrive and parsed later, so parsing never delays a reading."""

import asyncio
import base64
import contextlib
import json
import math
import os
import resource
import sys
import time
from asyncio import FIRST_COMPLETED
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from urllib.parse import quote, unquote, urlsplit

from specconform._base import clock
from specconform._base.errors import SetupError
from specconform._client.connection import ENDLESS
from specconform._client.control import authorization
from specconform._client.exchange import Endpoint, Exchange, HttpRequest
from specconform._client.hang import Activity, HangDetector, Limits, read_allowance
from specconform._client.load_worker import WATCH_SECONDS, LoadWorker, Vitals, undisturbed
from specconform._client.remote import SubprocessWorker

# Requests that all start in one instant queue in the client, and that would read as the server's latency.
_START_GAP_SECONDS = 0.001
_WARM_SECONDS = 2
_WARM_FOR_ARRIVALS = 32  # connections; more are opened as requests pile up
# Another process is started when each one is on a CPU for more than this share of the time.
_TOO_BUSY = 0.7
_MAX_PROCESSES = 8
_OTHER_FILES = 128


@dataclass
class Load:
    """One exchange for each request that was sent, in order. Once the server stalls or dies, no more are."""

    exchanges: list[Exchange] = field(default_factory=list)
    stall: str | None = None
    lag: float = 0  # the mean seconds by which an event loop was late: how stale a stamp can be
    most_in_flight: int = 0


def send(
    endpoint: Endpoint,
    requests: Sequence[HttpRequest],
    concurrency: int,
    keep_going: Callable[[int], bool],
    *,
    seconds: float | None = None,
    limits: Callable[[Sequence[Exchange]], Limits] | None = None,
    arrivals: Sequence[float] | None = None,
) -> Load:
    """Keep `concurrency` requests in flight, and start none once `seconds` have passed.

    With `arrivals`, the load is an open loop: each request is due that many seconds after the start, whatever became
    of the others, and its exchange starts then. One that finds `concurrency` in flight waits, as if in the server.

    `keep_going` gets the number finished, ten times a second. Once the server has been silent for long, `limits`
    gets the exchanges so far, and its answer takes the place of the endpoint's timeouts.
    """
    import uvloop

    concurrency = min(concurrency, len(requests))
    _allow_connections(concurrency)
    sender = _Sender(endpoint, requests, concurrency, keep_going, limits, arrivals)
    with undisturbed():
        return uvloop.run(sender.run(math.inf if seconds is None else seconds))


class _Sender:
    def __init__(
        self,
        endpoint: Endpoint,
        requests: Sequence[HttpRequest],
        concurrency: int,
        keep_going: Callable[[int], bool],
        limits: Callable[[Sequence[Exchange]], Limits] | None,
        arrivals: Sequence[float] | None,
    ) -> None:
        self._endpoint = endpoint
        self._arrivals = arrivals
        self._keep_going = keep_going
        self._delays = [slot * _START_GAP_SECONDS for slot in range(concurrency)]
        self._queue = deque(
            (_message(endpoint, each), each.hang_up_after, read_allowance(each.max_tokens) if each.streamed else 0)
            for each in requests
        )
        self._load = Load()
        # An unstreamed request is silent until it ends, so only its own deadline can tell that it hangs.
        streamed = all(request.streamed for request in requests)
        self._hang = HangDetector(endpoint, streamed, partial(limits, self._load.exchanges) if limits else None)
        self._finished = self._idle_looks = 0
        self._in_flight: dict[LoadWorker | SubprocessWorker, int] = {}
        self._relays: list[asyncio.Task[None]] = []

    async def run(self, seconds: float) -> Load:
        worker = LoadWorker(self._endpoint)
        self._in_flight[worker] = 0
        work = asyncio.create_task(self._work(worker, seconds))
        try:
            while not work.done() and self._load.stall is None and self._keep_going(self._finished):
                ended, _ = await asyncio.wait([work, *self._relays], timeout=WATCH_SECONDS, return_when=FIRST_COMPLETED)
                for task in ended:
                    task.result()
                self._watch([each.vitals() for each in self._in_flight])
        finally:
            for task in (work, *self._relays):
                task.cancel()
            await asyncio.gather(work, *self._relays, return_exceptions=True)
            worker.close()
        return self._load

    def _watch(self, workers: list[Vitals]) -> None:
        self._load.lag = max(worker.lag for worker in workers)
        activity = Activity(
            max(worker.last_progress for worker in workers),
            max(worker.last_excess for worker in workers),
        )
        # Between arrivals a server may have nothing to do, and that silence is no hang.
        self._idle_looks += not any(self._in_flight.values())
        self._load.stall = self._load.stall or self._hang.check(self._finished + self._idle_looks, activity)
        starting = len(self._relays) >= len(workers)
        could_help = self._queue and not starting and len(workers) < min(len(self._delays), _most_processes())
        if could_help and all(worker.busy > _TOO_BUSY for worker in workers):
            relay = SubprocessWorker(self._endpoint).run(on_ready=lambda worker: self._in_flight.setdefault(worker, 0))
            self._relays.append(asyncio.create_task(relay))

    async def _work(self, worker: LoadWorker, seconds: float) -> None:
        if self._endpoint.keep_alive:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_WARM_SECONDS):
                    await self._spread(worker.warm, None if self._arrivals is None else _WARM_FOR_ARRIVALS)
        deadline = clock.now() + seconds
        if self._arrivals is None:
            await self._spread(lambda: self._fill_slot(deadline))
        else:
            await self._send_when_due(self._arrivals, deadline)

    async def _spread(self, job: Callable[[], Awaitable[None]], most: int | None = None) -> None:
        """Run it once for each slot."""

        async def start(delay: float) -> None:
            await asyncio.sleep(delay)
            await job()

        async with asyncio.TaskGroup() as tasks:
            for delay in self._delays[:most]:
                tasks.create_task(start(delay))

    def _may_send(self, deadline: float) -> bool:
        return bool(self._queue) and self._load.stall is None and (deadline == math.inf or clock.now() < deadline)

    async def _fill_slot(self, deadline: float) -> None:
        while self._may_send(deadline):
            await self._exchange(self._queue.popleft())

    async def _send_when_due(self, arrivals: Sequence[float], deadline: float) -> None:
        start, slots = time.perf_counter(), asyncio.Semaphore(len(self._delays))
        async with asyncio.TaskGroup() as tasks:
            for due in (start + offset for offset in arrivals):
                while (early := due - time.perf_counter()) > 0:  # the loop's timers round to a millisecond
                    await asyncio.sleep(early)
                await slots.acquire()
                if not self._may_send(deadline):
                    break
                task = tasks.create_task(self._exchange(self._queue.popleft(), due))
                task.add_done_callback(lambda _: slots.release())

    async def _exchange(self, order: tuple[bytes, int | None, int], due: float | None = None) -> None:
        exchanges = self._load.exchanges
        place, unfinished = len(exchanges), Exchange(due or time.perf_counter(), error="cut off")
        exchanges.append(unfinished)
        worker = min(self._in_flight, key=self._in_flight.__getitem__)
        self._in_flight[worker] += 1
        self._load.most_in_flight = max(self._load.most_in_flight, len(exchanges) - self._finished)
        try:
            exchanges[place] = done = await worker.exchange(*order)
        finally:
            unfinished.ended = time.perf_counter()
        done.started = due or done.started
        self._in_flight[worker] -= 1
        self._finished += 1
        if done.error == ENDLESS:
            self._load.stall = ENDLESS


def _allow_connections(count: int) -> None:
    """A connection that we lack the right to open would read as one that the server refused."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < (needed := count + _OTHER_FILES):
        if 0 <= hard < needed:
            raise SetupError(f"concurrency {count} needs {needed} open files, and `ulimit -Hn` allows {hard}")
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))


def _most_processes() -> int:
    """Half of the cores are left to the server."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min(_MAX_PROCESSES, cores // 2)


def _message(endpoint: Endpoint, request: HttpRequest) -> bytes:
    url, body = urlsplit(endpoint.url), json.dumps(request.body).encode()
    headers = {
        "Host": url.netloc.rpartition("@")[2].encode("idna").decode(),
        "Content-Type": "application/json",
        "Content-Length": str(len(body)),
        "Accept-Encoding": "identity",
        "Connection": "keep-alive" if endpoint.keep_alive else "close",
    } | authorization(endpoint.api_key)
    if url.username:  # it takes the key's place, as it does in control requests
        credentials = unquote(f"{url.username}:{url.password or ''}")
        headers["Authorization"] = f"Basic {base64.b64encode(credentials.encode()).decode()}"
    lines = [f"POST {quote(url.path, safe='/%:@')}{request.path} HTTP/1.1", *map(": ".join, headers.items())]
    return "\r\n".join([*lines, "", ""]).encode() + body
