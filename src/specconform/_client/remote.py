"""A lane in another process. It lives as long as its socket to the run, which closes however the run ends."""

import asyncio
import contextlib
import itertools
import os
import pickle
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Callable
from typing import Any

from specconform._base.errors import SetupError
from specconform._client.exchange import Endpoint, Exchange
from specconform._client.load_worker import WATCH_SECONDS, LoadWorker, Vitals, undisturbed

_LENGTH_BYTES = 8


class SubprocessWorker:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._numbers = itertools.count()
        self._waiting: dict[int, asyncio.Future[Exchange]] = {}

    async def run(self, on_ready: Callable[["SubprocessWorker"], object]) -> None:
        """Start the process and relay its answers. Cancelling this ends it."""
        command = [sys.executable, "-P", "-m", __name__]
        ours, theirs = socket.socketpair()
        with theirs:
            # In a session of its own, Ctrl-C reaches the run alone.
            process = subprocess.Popen(command, stdin=theirs.fileno(), start_new_session=True)
        try:
            reader, self._writer = await asyncio.open_connection(sock=ours)
            with contextlib.closing(self._writer):
                _write(self._writer, self._endpoint)
                async for number, answer in _read(reader):
                    if number is None:
                        self._vitals: Vitals = answer
                        on_ready(self)
                    elif not (waiter := self._waiting.pop(number)).cancelled():
                        waiter.set_result(answer)
            raise SetupError("a process of the load client ended early, perhaps for lack of memory")
        finally:
            process.kill()
            process.wait()

    async def exchange(self, message: bytes, hang_up_after: int | None, allowance: int) -> Exchange:
        number = next(self._numbers)
        self._waiting[number] = asyncio.get_running_loop().create_future()
        _write(self._writer, (number, message, hang_up_after, allowance))
        return await self._waiting[number]

    def vitals(self) -> Vitals:
        return self._vitals


def _write(writer: asyncio.StreamWriter, item: object) -> None:
    data = pickle.dumps(item)
    if not writer.is_closing():  # the reading side reports that
        writer.write(len(data).to_bytes(_LENGTH_BYTES) + data)


async def _read(reader: asyncio.StreamReader) -> AsyncIterator[Any]:
    with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            length = int.from_bytes(await reader.readexactly(_LENGTH_BYTES))
            yield pickle.loads(await reader.readexactly(length))


async def _serve() -> None:
    async def answer(number: int, message: bytes, hang_up_after: int | None, allowance: int) -> None:
        _write(writer, (number, await load_worker.exchange(message, hang_up_after, allowance)))

    async def report() -> None:
        while True:
            _write(writer, (None, load_worker.vitals()))
            await asyncio.sleep(WATCH_SECONDS)

    reader, writer = await asyncio.open_connection(sock=socket.socket(fileno=os.dup(0)))
    orders = _read(reader)
    if endpoint := await anext(orders, None):
        load_worker = LoadWorker(endpoint)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(report())
            async for order in orders:
                tasks.create_task(answer(*order))
            os._exit(0)  # nobody is left to want the requests in flight


if __name__ == "__main__":
    import uvloop

    with undisturbed():
        uvloop.run(_serve())
