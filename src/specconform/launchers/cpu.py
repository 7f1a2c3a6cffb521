"""Reads who got the cores that a server may use, while it is timed."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil

from specconform._evidence.run import CpuUse
from specconform.launchers import cgroup
from specconform.launchers.threads import ThreadTime, ThreadWatch

_STAT = Path("/proc/stat")
_NAMED_PROCESSES = 3
# Finding the other processes walks all of /proc, so it is done only where they have got in the way.
_WORTH_NAMING = 0.1  # of the wall time


class CoreTime(NamedTuple):
    busy: float
    idle: float
    stolen: float


@dataclass(frozen=True)
class Totals:
    """Seconds so far."""

    wall: float
    cores: Mapping[int, CoreTime]
    ours: float  # of the run and its server
    under_quota: float = 0  # of all the processes that share the server's quota
    ours_under_quota: float = 0


class CpuMeter:
    def __init__(self, server_pids: Callable[[], set[int]]) -> None:
        self._server_pids = server_pids
        self._pids: set[int] = set()

    @contextlib.contextmanager
    def measuring(self) -> Iterator[Callable[[], CpuUse]]:
        """Yields a function to call at the end. It reads nothing if we cannot tell the server from other work."""
        self._pids = self._pids or self._server_pids()
        quota = cgroup.tightest_quota(min(self._pids)) if self._pids else None
        if (before := self._totals(quota)) is None:
            yield CpuUse
            return

        def since() -> CpuUse:
            threads = watch.stop()
            self._pids = self._server_pids()  # a compiler that it has started meanwhile is the server's too
            if (after := self._totals(quota)) is None:
                return CpuUse()
            busy = {tid: each for tid, each in threads.items() if each.is_busy}
            cores = _affinity(busy) or _affinity(self._pids) or set(after.cores)
            use = cpu_use(before, after, busy.values(), cores, quota.cores if quota else None)
            in_the_way = min(use.foreign, use.waited) > _WORTH_NAMING * use.seconds
            return use.model_copy(update={"processes": self._running_on(cores)}) if in_the_way else use

        with contextlib.closing(ThreadWatch({os.getpid(), *self._pids})) as watch:
            yield since

    def _totals(self, quota: cgroup.Quota | None) -> Totals | None:
        if sys.platform != "linux" or not self._pids:
            return None
        try:
            used = {pid: _cpu_seconds(pid) for pid in {os.getpid(), *self._pids}}
            cores, shared = _core_times(), (0.0, 0.0)
            with contextlib.suppress(OSError, ValueError, KeyError):  # a quota without accounts tells nothing
                if quota:
                    shared = quota.used_seconds(), sum(used[pid] for pid in used if quota.covers(pid))
            return Totals(time.perf_counter(), cores, sum(used.values()), *shared)
        except (OSError, ValueError):
            return None

    def _running_on(self, cores: Collection[int]) -> tuple[str, ...]:
        found = [
            f"{process.info['name']} pid {process.pid}"
            for process in psutil.process_iter(["name", "status", "cpu_num"])
            if process.info["status"] == psutil.STATUS_RUNNING
            and process.info["cpu_num"] in cores
            and process.pid not in (os.getpid(), *self._pids)
        ]
        return tuple(found[:_NAMED_PROCESSES])


def cpu_use(
    before: Totals, after: Totals, busy: Collection[ThreadTime], cores: Collection[int], quota: float | None
) -> CpuUse:
    """`busy` are the threads of ours that needed a core, and `cores` those on which they may run."""
    seconds, ours = after.wall - before.wall, after.ours - before.ours
    spans = [(before.cores[core], after.cores[core]) for core in cores if core in before.cores and core in after.cores]
    used, idle, stolen = (sum(then[part] - first[part] for first, then in spans) for part in range(3))
    size, foreign = float(len(spans)), used - ours
    if quota and quota < size:
        shared = after.under_quota - before.under_quota
        beside_us, left = shared - (after.ours_under_quota - before.ours_under_quota), quota * seconds - shared
        # The quota can run out on a machine that is mostly idle, and the cores can while some of the quota is left.
        if left < idle:
            size, foreign, idle = quota, beside_us, max(0, left)
    running = min(seconds, sum(thread.ran for thread in busy))
    return CpuUse(
        seconds=seconds,
        cores=size,
        foreign=foreign,
        idle=idle,
        waited=sum(thread.waited for thread in busy),
        stolen=running * stolen / (used + stolen) if stolen > 0 else 0,
    )


def _core_times() -> dict[int, CoreTime]:
    """Not from psutil, which numbers the cores wrongly when one is offline."""
    tick, times = os.sysconf("SC_CLK_TCK"), {}
    for name, *counts in (line.split() for line in _STAT.read_text().splitlines() if line.startswith("cpu")):
        if name != "cpu":
            user, nice, system, idle, iowait, _, _, steal = (int(count) / tick for count in counts[:8])
            times[int(name.removeprefix("cpu"))] = CoreTime(user + nice + system, idle + iowait, steal)
    return times


def _cpu_seconds(pid: int) -> float:
    """With those of its children that have ended, such as the load client's other processes."""
    try:
        times = psutil.Process(pid).cpu_times()
    except psutil.Error:
        return 0
    return float(times.user + times.system + times.children_user + times.children_system)


def _affinity(threads: Collection[int]) -> set[int]:
    cores: set[int] = set()
    for thread in threads:
        with contextlib.suppress(OSError):
            cores |= os.sched_getaffinity(thread)
    return cores
