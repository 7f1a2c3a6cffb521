"""One HTTP/1.1 connection. Bytes are stamped in the socket's own callback, and no task wakes until the reply ends."""

import asyncio
import time
from dataclasses import dataclass
from typing import cast

import httptools

from specconform._client.exchange import Exchange, PackedChunks
from specconform._client.hang import Activity

ENDLESS = "a reply went on past the size that any real one has"
_MAX_REPLY_BYTES = 2**28
_MAX_PACKED_BYTES = 2**31


@dataclass(slots=True)
class Intake(Activity):
    """Shared by the connections of one process."""

    packed_bytes: int = 0


class Connection(asyncio.Protocol):
    def __init__(self, intake: Intake) -> None:
        self.reusable = False
        self._intake = intake
        self._done: asyncio.Future[None] | None = None
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append

    async def exchange(self, message: bytes, hang_up_after: int | None, allowance: int, started: float) -> Exchange:
        self._chunks = PackedChunks()
        self._exchange = Exchange(started, chunks=self._chunks)
        self._hang_up_after, self._allowance = hang_up_after, allowance
        self._received = 0
        self._whole = self._has_length = self.reusable = False
        self._parser = httptools.HttpResponseParser(self)
        self._done = asyncio.get_running_loop().create_future()
        try:
            if self._transport.is_closing():
                self.connection_lost(None)
            else:
                self._transport.write(message)
            await self._done
        finally:
            del self._parser  # it refers back to us, and cycles are not collected during a load
            if not self.reusable:
                self.close()
        self._intake.packed_bytes += self._chunks.pack()
        return self._exchange

    def close(self) -> None:
        self.reusable = False
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.reusable = True

    def data_received(self, data: bytes) -> None:
        now = time.perf_counter()
        if not self._done or self._done.done():
            return self.close()  # nothing was asked
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            return self._end(now, f"the reply is not HTTP: {error}")
        if self._pieces:
            body = b"".join(self._pieces)
            self._pieces.clear()
            self._intake.packed_bytes += self._chunks.add(now, body)
            if b"{" in body:  # a keep-alive comment is no sign of life
                if self._allowance:
                    self._allowance -= 1
                    self._intake.last_progress = now
                else:
                    self._intake.last_excess = now
            if self._chunks.count == self._hang_up_after:
                self._exchange.hung_up, self.reusable = True, False
                return self._end(now)
        self._received += len(data)
        if self._received > _MAX_REPLY_BYTES or self._intake.packed_bytes > _MAX_PACKED_BYTES:
            self._end(now, ENDLESS)
        elif self._whole:
            self._end(now)
        return None

    def connection_lost(self, error: Exception | None) -> None:
        self.reusable = False
        ends_by_closing = self._done and self._exchange.status and not self._has_length and not error
        cause = error or "the server closed it before the reply was whole"
        self._end(time.perf_counter(), None if ends_by_closing else f"the connection broke: {cause}")

    def _end(self, now: float, error: str | None = None) -> None:
        if not self._done or self._done.done():
            return
        self._exchange.ended, self._exchange.error = now, error
        if error:
            self.reusable = False
        self._done.set_result(None)

    # The parser calls these, and `on_body`.

    def on_header(self, name: bytes, value: bytes) -> None:
        self._has_length |= name.lower() in (b"content-length", b"transfer-encoding")

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:  # a lower one only announces the reply
            self._exchange.status = status

    def on_message_complete(self) -> None:
        if self._exchange.status:
            # After an error, uvicorn may close a connection that it has promised to keep.
            self._whole, self.reusable = True, self._parser.should_keep_alive() and self._exchange.status < 400
