"""NVML for a machine with made-up GPUs. A toy server takes 2 GiB on each card that it was given.

FAKE_GPUS is their number; FAKE_UNIFIED makes them share the host's memory; FAKE_STRANGER puts a pid on each.
FAKE_UNIFIED may be the host's size in bytes: what a simulated server notes in the file `memory` is then taken from it.
The cards that FAKE_MIG lists by index are split into MIG instances.
While the file that FAKE_LOST names exists, no card can be read.
"""

import contextlib
import os
from pathlib import Path
from types import SimpleNamespace

import psutil

GIB = 2**30


def host_memory():
    total, used = int(os.environ["FAKE_UNIFIED"]), 0
    with contextlib.suppress(FileNotFoundError):
        pid, noted = map(int, Path("memory").read_text().split())
        used = noted if psutil.pid_exists(pid) else 0
    return SimpleNamespace(total=total, available=total - used)


if int(os.environ.get("FAKE_UNIFIED", 0)) > GIB:
    psutil.virtual_memory = host_memory


class NVMLError(Exception):
    pass


class NVMLError_NotSupported(NVMLError):
    pass


class NVMLError_NoPermission(NVMLError):
    pass


def nvmlInit():
    if "FAKE_GPUS" not in os.environ:
        raise NVMLError("Driver Not Loaded")


def nvmlSystemGetDriverVersion():
    return "0.0"


def nvmlDeviceGetCount():
    return int(os.environ["FAKE_GPUS"])


def nvmlDeviceGetHandleByIndex(index):
    return index


def nvmlDeviceGetHandleByUUID(uuid):
    if "FAKE_LOST" in os.environ and Path(os.environ["FAKE_LOST"]).exists():
        raise NVMLError("GPU is lost")
    return int(uuid.removeprefix("GPU-fake-"))


def nvmlDeviceGetUUID(index):
    return f"GPU-fake-{index}"


def nvmlDeviceGetName(index):
    return "Fake GPU"


def nvmlDeviceGetComputeRunningProcesses(index):
    pids = [int(pid) for pid in os.environ.get("FAKE_STRANGER", "").split()]
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if str(index) in child.environ().get("CUDA_VISIBLE_DEVICES", "").split(",") and "--port" in child.cmdline():
                pids.append(child.pid)
    return [SimpleNamespace(pid=pid, usedGpuMemory=2 * GIB) for pid in pids]


def nvmlDeviceGetMigMode(index):
    if "FAKE_MIG" not in os.environ:
        raise NVMLError_NotSupported
    return [int(str(index) in os.environ["FAKE_MIG"].split())] * 2


def nvmlDeviceGetMemoryInfo(index):
    if str(index) in os.environ.get("FAKE_MIG", "").split():
        raise NVMLError_NoPermission
    if "FAKE_UNIFIED" in os.environ:
        raise NVMLError_NotSupported
    used = 2 * GIB * len(nvmlDeviceGetComputeRunningProcesses(index))
    return SimpleNamespace(total=24 * GIB, used=used, free=24 * GIB - used)
