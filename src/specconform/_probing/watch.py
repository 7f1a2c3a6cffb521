"""Samples a server's memory while it runs, and kills the server before it takes its machine down."""

import contextlib
import math
import threading
import time

from specconform._base.errors import SetupError
from specconform.launchers.launcher import Instance, MemoryReading

_SAMPLE_SECONDS = 0.05
_TRIES = 3
# Readings that fail for longer than this may have missed a peak, or another process.
_BLIND_SECONDS = 1.0


class MemoryWatch:
    """Samples in a thread from launch to stop. `tripped` says why the watchdog killed the server, if it did."""

    def __init__(self, instance: Instance) -> None:
        self.readings: list[MemoryReading] = []
        self.tripped: str | None = None
        self._failure = ""  # of the latest reading that failed
        self._failing_since: float | None = None
        self._blind_until = -math.inf
        self._instance = instance
        self._foreign_pids: dict[int, float] = {}
        self._sampling = threading.Lock()
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    @property
    def source(self) -> str:
        return self._instance.memory_source

    def close(self) -> None:
        self._done.set()
        self._thread.join()

    def since(self, start: float) -> list[MemoryReading]:
        """The readings from then until now; at least one. Raises SetupError if a peak may have been missed."""
        if not any(self._sample() for _ in range(_TRIES)) or self._blind_until >= start:
            raise SetupError(f"memory could not be read: {self._failure}")
        return self.taken_since(start)

    def taken_since(self, start: float) -> list[MemoryReading]:
        return [reading for reading in self.readings if reading.time >= start]

    def blind_since(self, start: float) -> str | None:
        """Why readings are missing, if they have failed for long since then or still do. One lost is no matter."""
        failing = self._failing_since is not None and not any(self._sample() for _ in range(_TRIES))
        return self._failure if failing or self._blind_until >= start else None

    def foreign_gpu_pids_since(self, start: float) -> tuple[str, ...]:
        return tuple(f"pid {pid}" for pid, seen in sorted(self._foreign_pids.copy().items()) if seen >= start)

    def _run(self) -> None:
        while not self._done.wait(_SAMPLE_SECONDS):
            self._sample()

    def _sample(self) -> bool:
        """Returns whether it got a reading. Without one, the host's memory is still guarded."""
        with self._sampling:
            reading, now = None, time.perf_counter()
            try:
                reading = self._read()
                self._failing_since = None
            except Exception as error:  # whatever it is, the watchdog must go on
                self._failure = str(error) if isinstance(error, SetupError) else f"a reading failed ({error!r})"
                self._failing_since = self._failing_since or now
                if now - self._failing_since > _BLIND_SECONDS:
                    self._blind_until = now
            with contextlib.suppress(OSError):
                if self.tripped is None and (shortage := self._instance.memory_shortage(reading)):
                    self.tripped = shortage
                    self._instance.kill()
            return reading is not None

    def _read(self) -> MemoryReading:
        self.readings.append(reading := self._instance.memory())
        self._foreign_pids |= dict.fromkeys(reading.foreign_pids, reading.time)
        return reading
