"""Reads a server's memory use while it runs, and kills it before it takes the machine down."""

import contextlib
import math
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass

import psutil

from specconform._base import clock
from specconform._base.errors import SetupError
from specconform._evidence.run import Gpu
from specconform._launch import gpus
from specconform._launch.server import Server
from specconform._matrix.schema import Watchdog

_SAMPLE_SECONDS = 0.05
# Listing a process tree walks all of /proc.
_PID_REFRESH_SECONDS = 1.0
_RELEASE_SECONDS = 60
_RELEASE_SLACK = 2**28
_TRIES = 3
# Readings that fail for longer than this may have missed a peak, or another process.
_BLIND_SECONDS = 1.0


@dataclass(frozen=True)
class Reading:
    time: float
    used: int
    free: int


class Meter:
    """Made before the server starts, so that it knows what was in use already."""

    def __init__(self, cards: Sequence[Gpu]) -> None:
        self._cards = cards
        self._unified = any(card.memory is None for card in cards)
        self._host_before = psutil.virtual_memory().available
        self._before = _first_reading(cards)
        self.source = "process tree" if not cards else "MemAvailable" if self._unified else "NVML"

    def measure(self, pids: set[int]) -> tuple[Reading, set[int]]:
        """Memory in use and free, and the processes on our GPUs that are not ours. Raises GpuError."""
        now, host_free = time.perf_counter(), psutil.virtual_memory().available
        if not self._cards:
            return Reading(now, _resident(pids), host_free), set()
        cards = [gpus.read(card) for card in self._cards]
        present = {pid for card in cards for pid in card.processes}
        # Seen from inside a container, the driver's pids are not ours: then only the earlier ones are known strangers.
        earlier = {pid for card in self._before or () for pid in card.processes}
        strangers = present - pids if present & pids else present & earlier
        if self._unified:
            return Reading(now, max(0, self._host_before - host_free), host_free), strangers
        ours = sum(used or 0 for card in cards for pid, used in card.processes.items() if pid in pids)
        return Reading(now, ours or self._growth(cards), min(card.free or 0 for card in cards)), strangers

    def _growth(self, cards: list[gpus.GpuReading]) -> int:
        if self._before is None:
            raise gpus.GpuError("NVML could not read the GPU before the server started; check nvidia-smi and dmesg")
        return max(0, sum((now.used or 0) - (then.used or 0) for now, then in zip(cards, self._before, strict=True)))

    def below(self, floors: Watchdog, reading: Reading | None) -> str | None:
        if self._cards and reading and reading.free < floors.min_free_gpu:
            return _shortage("gpu", reading.free, floors.min_free_gpu)
        if (free := psutil.virtual_memory().available) < floors.min_free_host:
            return _shortage("host", free, floors.min_free_host)
        return None

    def require_room(self, floors: Watchdog) -> None:
        reading = None
        with contextlib.suppress(gpus.GpuError):  # the checks that need no reading can still run
            reading = self.measure(set())[0]
        if shortage := self.below(floors, reading):
            raise SetupError(f"before the server started, {shortage}")

    def wait_for_release(self) -> None:
        """The driver frees a dead server's memory late, and the next one sizes its cache by what is free."""
        deadline = clock.now() + _RELEASE_SECONDS
        with contextlib.suppress(gpus.GpuError):
            while self._growth([gpus.read(card) for card in self._cards]) > _RELEASE_SLACK and clock.now() < deadline:
                time.sleep(0.2)


def _first_reading(cards: Sequence[Gpu]) -> list[gpus.GpuReading] | None:
    for _ in range(_TRIES):
        with contextlib.suppress(gpus.GpuError):
            return [gpus.read(card) for card in cards]
        time.sleep(_SAMPLE_SECONDS)
    return None


def _shortage(pool: str, free: int, floor: int) -> str:
    return f"{free // 2**20:,} MiB were free, under watchdog.min_free_{pool} ({floor // 2**20:,} MiB)"


def _resident(pids: set[int]) -> int:
    used = 0
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            used += psutil.Process(pid).memory_info().rss
    return used


class Watch:
    """Samples in a thread from launch to stop. `tripped` says why the watchdog killed the server, if it did."""

    def __init__(self, server: Server, meter: Meter, floors: Watchdog) -> None:
        self.source = meter.source
        self.readings: list[Reading] = []
        self.tripped: str | None = None
        self._failure = ""  # of the latest reading that failed
        self._failing_since: float | None = None
        self._blind_until = -math.inf
        self._server, self._meter, self._floors = server, meter, floors
        self._strangers: dict[int, float] = {}
        self._pids: set[int] = set()
        self._pids_time = 0.0
        self._sampling = threading.Lock()
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._done.set()
        self._thread.join()

    def since(self, start: float) -> list[Reading]:
        """The readings from then until now; at least one. Raises SetupError if a peak may have been missed."""
        if not any(self._sample() for _ in range(_TRIES)) or self._blind_until >= start:
            raise SetupError(f"memory could not be read: {self._failure}")
        return self.taken_since(start)

    def taken_since(self, start: float) -> list[Reading]:
        return [reading for reading in self.readings if reading.time >= start]

    def blind_since(self, start: float) -> str | None:
        """Why readings are missing, if they have failed for long since then or still do. One lost is no matter."""
        failing = self._failing_since is not None and not any(self._sample() for _ in range(_TRIES))
        return self._failure if failing or self._blind_until >= start else None

    def strangers_since(self, start: float) -> tuple[str, ...]:
        return tuple(f"pid {pid}" for pid, seen in sorted(self._strangers.copy().items()) if seen >= start)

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
                if self.tripped is None and (shortage := self._meter.below(self._floors, reading)):
                    self.tripped = shortage
                    self._server.kill()
            return reading is not None

    def _read(self) -> Reading:
        if not self._pids or time.perf_counter() - self._pids_time > _PID_REFRESH_SECONDS:
            self._pids, self._pids_time = self._server.pids(), time.perf_counter()
        reading, strangers = self._meter.measure(self._pids)
        self.readings.append(reading)
        if strangers - self._strangers.keys():
            strangers -= self._server.pids()  # it may be a worker that has just started
        self._strangers |= dict.fromkeys(strangers, reading.time)
        return reading
