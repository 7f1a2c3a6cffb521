"""Streams in vLLM's format at a set pace, and notes when it really wrote."""

import asyncio
import json
import random
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

PROMPT_TOKENS = 32
FIRST_TOKEN_SECONDS = 0.05
_TICK_SECONDS = 0.001
_WRITES_PER_ROUND = 8
HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream; charset=utf-8\r\ntransfer-encoding: chunked\r\n\r\n"
_WORDS = "the of and to in is that for it with as you can this be are on or by your data function example first"


@dataclass(frozen=True)
class Pace:
    concurrency: int
    requests: int
    chunks: int  # of each reply
    tokens_per_chunk: int
    gap: float  # seconds between a reply's chunks

    @property
    def tokens(self) -> int:
        return self.chunks * self.tokens_per_chunk


@dataclass(slots=True)
class Stream:
    transport: asyncio.WriteTransport
    arrived: float
    due: float
    sent: int = 0
    first: float = 0
    last: float = 0


@dataclass
class PacedServer:
    pace: Pace
    on_first_request: Callable[[], None]
    streams: list[Stream] = field(default_factory=list)
    # Each queue stays within a tick of the order of `due`, because all of its streams wait equally long.
    _prefilling: deque[Stream] = field(default_factory=deque)
    _decoding: deque[Stream] = field(default_factory=deque)

    def __post_init__(self) -> None:
        self._reply = _reply(self.pace)

    def admit(self, transport: asyncio.WriteTransport) -> None:
        now = time.perf_counter()
        if not self.streams:
            self.on_first_request()
        self.streams.append(Stream(transport, arrived=now, due=now + FIRST_TOKEN_SECONDS))
        self._prefilling.append(self.streams[-1])
        transport.write(HEAD)

    async def run(self) -> None:
        while True:
            # Requests are read between rounds, so a long round would add to every client's error.
            for _ in range(_WRITES_PER_ROUND):
                if not (stream := self._next_due()):
                    break
                self._write(stream)
            await asyncio.sleep(0 if stream else _TICK_SECONDS)

    def _next_due(self) -> Stream | None:
        for queue in (self._prefilling, self._decoding):
            if queue and queue[0].due <= time.perf_counter():
                return queue.popleft()
        return None

    def _write(self, stream: Stream) -> None:
        stream.last = time.perf_counter()
        stream.first = stream.first or stream.last
        stream.transport.write(self._reply[stream.sent])
        stream.sent += 1
        self._schedule(stream)

    def _schedule(self, stream: Stream) -> None:
        if stream.sent < self.pace.chunks:
            stream.due += self.pace.gap
            self._decoding.append(stream)

    def ttft_ms(self) -> float:
        return 1000 * sum(stream.first - stream.arrived for stream in self.streams) / len(self.streams)

    def tpot_ms(self) -> float:
        """The time after a reply's first chunk, over the tokens after that chunk."""
        seconds = sum(stream.last - stream.first for stream in self.streams) / len(self.streams)
        return 1000 * seconds / (self.pace.tokens - self.pace.tokens_per_chunk)

    def chunks_per_second(self) -> float:
        """While all of the first wave has started and none of the last has ended."""
        start = self.streams[self.pace.concurrency - 1].first
        end = min(stream.last for stream in self.streams[-self.pace.concurrency :])
        shares = (max(0, min(s.last, end) - max(s.first, start)) / (s.last - s.first) for s in self.streams)
        return sum(shares) * (self.pace.chunks - 1) / (end - start)


class Connection(asyncio.Protocol):
    def __init__(self, server: PacedServer) -> None:
        self._server = server
        self._unread = b""

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._unread += data
        head, whole, body = self._unread.partition(b"\r\n\r\n")
        length = head.lower().partition(b"content-length:")[2].partition(b"\r")[0]
        if not whole or len(body) < int(length or 0):
            return
        self._unread = b""
        if head.startswith(b"POST /v1/completions "):
            self._server.admit(self._transport)
        else:  # such as /metrics
            self._transport.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/plain\r\ncontent-length: 0\r\n\r\n")


def _reply(pace: Pace) -> list[bytes]:
    """What to write at each step."""
    rng = random.Random(0)
    writes = []
    for number in range(1, pace.chunks + 1):
        choice = {
            "index": 0,
            "text": "".join(f" {word}" for word in rng.choices(_WORDS.split(), k=pace.tokens_per_chunk)),
            "logprobs": None,
            "finish_reason": "length" if number == pace.chunks else None,
            "stop_reason": None,
            "prompt_token_ids": None,
            "token_ids": rng.choices(range(49_000), k=pace.tokens_per_chunk),
            "weight_versions": None,
        }
        writes.append(_message(choices=[choice], kv_transfer_params=None))
    usage = {
        "prompt_tokens": PROMPT_TOKENS,
        "total_tokens": PROMPT_TOKENS + pace.tokens,
        "completion_tokens": pace.tokens,
    }
    writes[-1] += _message(choices=[], usage=usage) + _framed(b"data: [DONE]\n\n") + _framed(b"")
    return writes


def _message(**fields: object) -> bytes:
    common = {"id": "cmpl-5f0c9d2e7b41a386", "object": "text_completion", "created": 1_800_000_000, "model": "paced"}
    return _framed(b"data: %b\n\n" % json.dumps(common | fields, separators=(",", ":")).encode())


def _framed(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)
