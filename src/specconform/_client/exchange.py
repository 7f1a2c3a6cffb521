"""A request, where it goes, and the stamped bytes that came back."""

import pickle
import random
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

Chunk = tuple[float, bytes]  # what one read held, and its `time.perf_counter`, which all processes share

_BLOCK_BYTES = 2**15
_stagger = random.Random()


@dataclass(frozen=True)
class Endpoint:
    url: str
    api_key: str | None
    keep_alive: bool
    request_seconds: float
    stall_seconds: float


@dataclass(frozen=True)
class HttpRequest:
    path: str
    body: dict[str, Any]
    streamed: bool
    hang_up_after: int | None = None  # drop the connection after this many reads
    max_tokens: int = 0  # bounds how long a stream counts as progress


@dataclass(slots=True)
class Exchange:
    started: float
    ended: float = 0
    status: int | None = None
    chunks: Iterable[Chunk] = ()
    error: str | None = None
    hung_up: bool = False

    @property
    def body(self) -> bytes:
        return b"".join(data for _, data in self.chunks)


class PackedChunks:
    """A stream's messages are nearly alike, so compressed they take a twentieth of the memory."""

    def __init__(self) -> None:
        self.count = 0
        self._blocks: list[bytes] = []
        self._loose: list[Chunk] = []
        # Streams advance in step, and if all were packed at the same token it would read as a slow one.
        self._room = _stagger.randrange(_BLOCK_BYTES)

    def add(self, stamp: float, data: bytes) -> int:
        """Returns the bytes that were packed, if any."""
        self.count += 1
        self._loose.append((stamp, data))
        self._room -= len(data)
        return self.pack() if self._room < 0 else 0

    def pack(self) -> int:
        self._blocks.append(zlib.compress(pickle.dumps(self._loose), level=1))
        self._loose, self._room = [], _BLOCK_BYTES
        return len(self._blocks[-1])

    def __iter__(self) -> Iterator[Chunk]:
        for block in self._blocks:
            yield from pickle.loads(zlib.decompress(block))
        yield from self._loose
