"""Commands in a pod, and a port-forward to it. Both are websockets of the API, served by one thread.

Each forwarded connection has a websocket of its own. `kubectl port-forward` shares one among all, and exits when one
of them is refused or reset, as happens throughout a boot and whenever a probe hangs up.
"""

import asyncio
import concurrent.futures
import contextlib
import json
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, TypeVar

from httpx2.websockets import AsyncWebSocketSession, WebSocketDisconnect, WebSocketUpgradeError

from specconform._base.errors import SetupError
from specconform.launchers.kubernetes.api import Api

T = TypeVar("T")

_PROTOCOL = "v4.channel.k8s.io"
_DATA, _STDOUT, _STATUS = 0, 1, 3  # the first byte of a message is its channel
_PORT_BYTES = 2  # with which each channel of a port-forward begins
_PIECE = 2**15


class Streams:
    def __init__(self, api: Api, pod: str) -> None:
        self.broken: tuple[float, str] | None = None  # when and why the port-forward itself last failed
        self._path, self._client = api.path(f"pods/{pod}"), api.asynchronous()
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop, self._closing = self._runner.get_loop(), asyncio.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join(timeout=10)

    def execute(self, container: str, script: str, on_line: Callable[[str], None]) -> concurrent.futures.Future[None]:
        """Run a shell script. The result raises SetupError if that cannot be done."""
        return self._submit(self._execute(container, script, on_line))

    def forward(self, port: int) -> int:
        """Returns the port on loopback that leads to the pod's."""
        return self._submit(self._listen(port)).result()

    def _submit(self, work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def _run(self) -> None:
        with self._runner:  # which cancels what is left
            self._runner.run(self._serve())

    async def _serve(self) -> None:
        self._servers = contextlib.ExitStack()
        async with self._client:
            with self._servers:
                await self._closing.wait()

    @contextlib.asynccontextmanager
    async def _open(self, action: str, params: dict[str, Any]) -> AsyncIterator[AsyncWebSocketSession]:
        try:
            async with self._client.websocket(
                f"{self._path}/{action}",
                params=params,
                subprotocols=[_PROTOCOL],
                keepalive_ping_timeout_seconds=None,
                max_message_size_bytes=2**24,
            ) as socket:
                yield socket
        except Exception as error:  # several libraries lie below, and each has its own
            cause: BaseException = error
            while isinstance(cause, BaseExceptionGroup):
                cause = cause.exceptions[0]
            if isinstance(cause, WebSocketUpgradeError):
                status = cause.response.status_code
                said = (
                    f"this account may not use pods/{action}" if status == 403 else f"pods/{action} answered {status}"
                )
                raise SetupError(said) from error
            raise SetupError(str(cause) if isinstance(cause, SetupError) else f"{action} broke: {cause!r}") from error

    async def _execute(self, container: str, script: str, on_line: Callable[[str], None]) -> None:
        unfinished = b""
        params = {"container": container, "command": ["sh", "-c", script], "stdout": "true"}
        async with self._open("exec", params) as socket:
            while (message := await socket.receive_bytes())[0] != _STATUS or len(message) == 1:
                if message[0] == _STDOUT:
                    *lines, unfinished = (unfinished + message[1:]).split(b"\n")
                    for line in lines:
                        on_line(line.decode(errors="replace"))
            status = json.loads(message[1:])
            if status.get("status") != "Success":
                said = status.get("message", "")
                raise SetupError("the image has no sh" if "executable file" in said else said)

    async def _listen(self, port: int) -> int:
        async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            try:
                with contextlib.closing(writer), contextlib.suppress(asyncio.CancelledError):
                    async with self._open("portforward", {"ports": port}) as socket:
                        await _both_ways(_to_pod(reader, socket), _from_pod(socket, writer))
            except SetupError as error:
                self.broken = time.monotonic(), str(error)

        server = await asyncio.start_server(relay, "127.0.0.1", 0, backlog=4096)
        self._servers.callback(server.close)
        return int(server.sockets[0].getsockname()[1])

    async def _try_forward(self, port: int) -> None:
        async with self._open("portforward", {"ports": port}):
            pass

    def require_forward(self, port: int) -> None:
        self._submit(self._try_forward(port)).result()


async def _both_ways(*directions: Coroutine[Any, Any, None]) -> None:
    """Until either side closes."""
    tasks = [asyncio.ensure_future(each) for each in directions]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            with contextlib.suppress(ConnectionError, WebSocketDisconnect):
                task.result()
    finally:
        for task in tasks:
            task.cancel()


async def _to_pod(reader: asyncio.StreamReader, socket: AsyncWebSocketSession) -> None:
    while data := await reader.read(_PIECE):
        await socket.send_bytes(bytes([_DATA]) + data)


async def _from_pod(socket: AsyncWebSocketSession, writer: asyncio.StreamWriter) -> None:
    """The other channel only says that the server refused or reset the connection, which closing it says too."""
    skip = 1 + _PORT_BYTES
    while True:
        message = await socket.receive_bytes()
        if message[0] == _DATA:
            writer.write(message[skip:])
            skip = 1
            await writer.drain()
