"""How long threads ran, and how long they waited for a core, by the Linux scheduler's own counts."""

import contextlib
import os
import threading
import time
from collections.abc import Collection, Iterator
from typing import NamedTuple

_POLL_SECONDS = 0.04
# A thread that mostly sleeps is woken a little late on a busy machine, but was not short of a core.
_BUSY_SHARE = 0.25


class ThreadTime(NamedTuple):
    wall: float
    ran: float
    waited: float

    @property
    def is_busy(self) -> bool:
        """Whether it would have used much of a core that was free."""
        return self.ran > _BUSY_SHARE * (self.wall - self.waited)


class ThreadWatch:
    """From its making until `stop`. A thread's counts vanish with it, so those that start meanwhile are polled."""

    def __init__(self, pids: Collection[int]) -> None:
        self._pids = pids
        self._first = {tid: counts for pid, tid in _threads(pids) if (counts := _counts(pid, tid))}
        self._old = set(self._first)
        self._last: dict[int, ThreadTime] = {}
        self._polled = time.perf_counter()
        self._done = threading.Event()
        self._poller = threading.Thread(target=self._run, daemon=True)
        self._poller.start()

    def close(self) -> None:
        self._done.set()
        self._poller.join()

    def stop(self) -> dict[int, ThreadTime]:
        """By thread id."""
        self.close()
        self._poll(skipping=())
        return {
            tid: ThreadTime(*(then - first for then, first in zip(last, self._first[tid], strict=True)))
            for tid, last in self._last.items()
        }

    def _run(self) -> None:
        while not self._done.wait(_POLL_SECONDS):
            self._poll(skipping=self._old)

    def _poll(self, skipping: Collection[int]) -> None:
        born, self._polled = ThreadTime(self._polled, 0, 0), time.perf_counter()
        for pid, tid in _threads(self._pids):
            if tid not in skipping and (counts := _counts(pid, tid)):
                self._first.setdefault(tid, born)
                self._last[tid] = counts


def _threads(pids: Collection[int]) -> Iterator[tuple[int, int]]:
    for pid in pids:
        with contextlib.suppress(OSError):
            yield from ((pid, int(name)) for name in os.listdir(f"/proc/{pid}/task"))  # noqa: PTH208


def _counts(pid: int, tid: int) -> ThreadTime | None:
    try:
        with open(f"/proc/{pid}/task/{tid}/schedstat", "rb", buffering=0) as file:  # noqa: PTH123
            ran, waited, *_ = file.read().split()
    except (OSError, ValueError):
        return None
    return ThreadTime(time.perf_counter(), int(ran) / 1e9, int(waited) / 1e9)
