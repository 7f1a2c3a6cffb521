"""A clock that stands still while this process is suspended, so that no deadline blames a server for that time.

A frozen cgroup and a paused virtual machine send no signal. So a thread reads the time ten times a second, and a long
gap between two readings in which the process used no CPU is a suspension.
"""

import threading
import time

_BEAT_SECONDS = 0.1
_SHORTEST_SUSPENSION = 1.0  # a busy machine can keep a thread waiting for some tenths of a second


class _Heartbeat:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last: tuple[float, float] | None = None
        self._suspended = 0.0

    def beat(self) -> tuple[float, float]:
        """The time, and the seconds suspended so far. Every reader beats, as it may wake before the thread does."""
        with self._lock:
            wall, cpu = time.perf_counter(), time.process_time()
            if self._last is None:
                threading.Thread(target=self._run, name="heartbeat", daemon=True).start()
            elif (gap := (wall - self._last[0]) - (cpu - self._last[1])) > _SHORTEST_SUSPENSION:
                self._suspended += gap
            self._last = wall, cpu
            return wall, self._suspended

    def _run(self) -> None:
        while True:
            time.sleep(_BEAT_SECONDS)
            self.beat()


_heartbeat = _Heartbeat()


def now() -> float:
    """Seconds in which this process could run, from an arbitrary start."""
    wall, stopped = _heartbeat.beat()
    return wall - stopped


def suspended() -> float:
    """The seconds for which this process has been suspended, since this clock was first read."""
    return _heartbeat.beat()[1]
