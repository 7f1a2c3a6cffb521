"""The watchdog, on a GPU that does not always answer."""

import contextlib
import itertools
import time
from types import SimpleNamespace

import pytest
from harness import wait_for

from specconform._base.errors import SetupError
from specconform._evidence.run import Gpu
from specconform._matrix.schema import Watchdog
from specconform._probing.watch import MemoryWatch
from specconform.launchers import gpus, memory
from specconform.launchers.local import LocalInstance


@pytest.fixture
def watching(monkeypatch):
    def watching(fails, floors=None):
        def read(_):
            if fails():
                raise gpus.GpuError("lost")
            return gpus.GpuReading(used=1, free=1, processes={})

        monkeypatch.setattr(gpus, "read", read)
        meter = memory.MemoryMeter([Gpu(index=0, uuid="a", name="a", memory=2)])
        return contextlib.closing(
            MemoryWatch(LocalInstance(SimpleNamespace(pids=set, kill=list), 0, meter, floors or Watchdog()))
        )

    return watching


def test_a_reading_that_fails_now_and_then_is_no_matter(watching, monkeypatch):
    monkeypatch.setattr("specconform._probing.watch._BLIND_SECONDS", 600)
    calls = itertools.count()
    with watching(lambda: next(calls) % 5 == 0) as watch:
        wait_for(lambda: len(watch.readings) > 6)
        assert (watch.blind_since(0), len(watch.since(0)) > 6) == (None, True)


def test_a_long_gap_spoils_the_readings_around_it_and_no_later_ones(watching, monkeypatch):
    monkeypatch.setattr("specconform._probing.watch._BLIND_SECONDS", 0)
    calls = itertools.count()
    with watching(lambda: 1 < next(calls) < 5) as watch:
        wait_for(lambda: len(watch.readings) > 2)
        with pytest.raises(SetupError, match="lost"):
            watch.since(0)
        assert watch.since(time.perf_counter())


def test_the_hosts_memory_is_still_guarded_when_the_gpu_is_lost(watching):
    with watching(lambda: True, Watchdog(min_free_host="1000 TB")) as watch:
        wait_for(lambda: watch.tripped)
