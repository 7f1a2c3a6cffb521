"""Reads how much GPU or host memory a server on this host uses."""

import contextlib
import math
import time
from collections.abc import Sequence

import psutil

from specconform._base import clock
from specconform._base.errors import SetupError
from specconform._evidence.run import Gpu
from specconform._matrix.schema import Watchdog
from specconform.launchers import gpus
from specconform.launchers.launcher import MemoryReading

_RETRY_SECONDS = 0.05
_RELEASE_SECONDS = 60
_SETTLED_SECONDS = 10
_RELEASE_SLACK = 2**28
_TRIES = 3


class MemoryMeter:
    """Made before the server starts, so that it knows what was in use already."""

    def __init__(self, cards: Sequence[Gpu]) -> None:
        self._cards = cards
        self._unified = any(card.memory is None for card in cards)
        self._host_before = psutil.virtual_memory().available
        self._before = _first_reading(cards)
        self._seen_on_card: set[int] = set()  # those of our pids that the driver has listed
        self.source = "process tree" if not cards else "MemAvailable" if self._unified else "NVML"

    def measure(self, pids: set[int]) -> tuple[MemoryReading, set[int]]:
        """Memory in use and free, and the processes on our GPUs that are not ours. Raises GpuError."""
        host_free = psutil.virtual_memory().available
        if not self._cards:
            return MemoryReading(resident_bytes(pids), host_free), set()
        cards = [gpus.read(card) for card in self._cards]
        present = {pid for card in cards for pid in card.processes}
        # Seen from inside a container, the driver's pids are not ours: so only earlier ones count as foreign.
        earlier = {pid for card in self._before or () for pid in card.processes}
        foreign_pids = present - pids if present & pids else present & earlier
        self._seen_on_card |= present & pids
        if self._unified:
            return MemoryReading(max(0, self._host_before - host_free), host_free), foreign_pids
        ours = sum(held or 0 for card in cards for pid, held in card.processes.items() if pid in pids)
        used = ours or max(0, self._ours_without_pids(cards))
        return MemoryReading(used, min(card.free or 0 for card in cards)), foreign_pids

    def _growth(self, cards: list[gpus.GpuReading]) -> int:
        if self._before is None:
            raise gpus.GpuError("NVML could not read the GPU before the server started; check nvidia-smi and dmesg")
        return sum((now.used or 0) - (then.used or 0) for now, then in zip(cards, self._before, strict=True))

    def _ours_without_pids(self, cards: list[gpus.GpuReading]) -> int:
        """The growth, and what earlier programs have given back, since that hides as much of ours."""
        return self._growth(cards) + sum(
            max(0, (held or 0) - (now.processes.get(pid) or 0))
            for now, then in zip(cards, self._before or (), strict=False)
            for pid, held in then.processes.items()
        )

    def below(self, floors: Watchdog, reading: MemoryReading | None) -> str | None:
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
        least, fell = math.inf, clock.now()
        with contextlib.suppress(gpus.GpuError):
            while (held := self._unreleased()) > _RELEASE_SLACK:
                if held < least - _RELEASE_SLACK or self._is_still_listed():
                    least, fell = held, clock.now()
                # Another program may have taken the memory for good, so the wait also ends when none comes back.
                if clock.now() > min(deadline, fell + _SETTLED_SECONDS):
                    return
                time.sleep(0.2)

    def _unreleased(self) -> int:
        if self._unified:
            return int(self._host_before - psutil.virtual_memory().available)
        cards = [gpus.read(card) for card in self._cards]
        if not self._seen_on_card:
            return self._ours_without_pids(cards)
        return self._growth(cards) - (self._of_others(cards) - self._of_others(self._before or ()))

    def _of_others(self, cards: Sequence[gpus.GpuReading]) -> int:
        others = (used for card in cards for pid, used in card.processes.items() if pid not in self._seen_on_card)
        return sum(filter(None, others))

    def _is_still_listed(self) -> bool:
        return any(self._seen_on_card.intersection(gpus.read(card).processes) for card in self._cards)


def _first_reading(cards: Sequence[Gpu]) -> list[gpus.GpuReading] | None:
    for _ in range(_TRIES):
        with contextlib.suppress(gpus.GpuError):
            return [gpus.read(card) for card in cards]
        time.sleep(_RETRY_SECONDS)
    return None


def _shortage(pool: str, free: int, floor: int) -> str:
    return f"{free // 2**20:,} MiB were free, under watchdog.min_free_{pool} ({floor // 2**20:,} MiB)"


def resident_bytes(pids: set[int]) -> int:
    used = 0
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            used += psutil.Process(pid).memory_info().rss
    return used
