"""A made-up load on the CPU, for every run that has this folder on its PYTHONPATH: tests share their cores.

The host is quiet, except during the timed loads that FAKE_BUSY numbers, such as "0:4". The load client is never late,
except by the seconds of FAKE_LAG. Either is really measured if its variable is "real".
"""

import contextlib
import dataclasses
import itertools
import os
import sys
from importlib.machinery import PathFinder

BUSY = os.environ.get("FAKE_BUSY", "0:0")
LAG = os.environ.get("FAKE_LAG", "0")


def make_up_readings(module):
    numbers, busy = itertools.count(), range(*map(int, BUSY.split(":")))

    def reading():
        if next(numbers) in busy:
            return module.CpuUse(seconds=1, cores=2, foreign=1, waited=1, processes=("make pid 7",))
        return module.CpuUse(seconds=1, cores=2, idle=1)

    module.CpuMeter.measuring = lambda _: contextlib.nullcontext(reading)


def make_up_lag(module):
    measured = module.LoadWorker.vitals
    module.LoadWorker.vitals = lambda worker: dataclasses.replace(measured(worker), lag=float(LAG))


MADE_UP = {"specconform.launchers.cpu": make_up_readings} if BUSY != "real" else {}
MADE_UP |= {"specconform._client.load_worker": make_up_lag} if LAG != "real" else {}


class Finder:
    """Waits for the import, since the toy servers start with this file too and should start quickly."""

    @staticmethod
    def find_spec(name, path, target=None):
        if name not in MADE_UP:
            return None
        spec = PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (execute(module), MADE_UP[name](module))
        return spec


sys.meta_path.insert(0, Finder)
