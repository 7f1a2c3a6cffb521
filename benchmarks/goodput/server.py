"""A paced server with a fixed number of slots and a queue before them. Some of its replies are slow."""

import asyncio
import heapq
import itertools
import random
import time
from collections import deque
from dataclasses import dataclass, field

from benchmarks.load_client.server import FIRST_TOKEN_SECONDS, HEAD, PacedServer, Stream
from specconform.checks.goodput.settings import Slo

SLOW_SHARE = 0.15
SLOWDOWN = 1.5


@dataclass
class QueueingServer(PacedServer):
    slots: int = 0
    most_open: int = 0
    _running: int = 0
    _waiting: deque[Stream] = field(default_factory=deque)
    _steps: list[tuple[float, int, Stream, float]] = field(default_factory=list)  # a heap, with each stream's gap
    _numbers: "itertools.count[int]" = field(default_factory=itertools.count)
    _luck: random.Random = field(default_factory=lambda: random.Random(0))

    def admit(self, transport: asyncio.WriteTransport) -> None:
        self.streams.append(Stream(transport, arrived=time.perf_counter(), due=0))
        self._waiting.append(self.streams[-1])
        self.most_open = max(self.most_open, self._running + len(self._waiting))
        transport.write(HEAD)
        self._fill_slots()

    def _fill_slots(self) -> None:
        while self._waiting and self._running < self.slots:
            self._running += 1
            gap = self.pace.gap * (SLOWDOWN if self._luck.random() < SLOW_SHARE else 1)
            due = time.perf_counter() + FIRST_TOKEN_SECONDS
            heapq.heappush(self._steps, (due, next(self._numbers), self._waiting.popleft(), gap))

    def _next_due(self) -> Stream | None:
        if not self._steps or self._steps[0][0] > time.perf_counter():
            return None
        due, number, stream, gap = heapq.heappop(self._steps)
        if stream.sent + 1 < self.pace.chunks:
            heapq.heappush(self._steps, (due + gap, number, stream, gap))
        else:
            self._running -= 1
            self._fill_slots()
        return stream

    def _schedule(self, stream: Stream) -> None:
        """`_next_due` has done it."""

    def rate(self) -> float:
        return (len(self.streams) - 1) / (self.streams[-1].arrived - self.streams[0].arrived)

    def goodput(self, slo: Slo) -> float:
        """By its own clock, from when each request really came and each chunk was really written."""
        assert slo.ttft_ms and slo.tpot_ms
        later_tokens = self.pace.tokens - self.pace.tokens_per_chunk
        met = sum(
            1000 * (each.first - each.arrived) <= slo.ttft_ms
            and 1000 * (each.last - each.first) / later_tokens <= slo.tpot_ms
            for each in self.streams
        )
        return self.rate() * met / len(self.streams)
