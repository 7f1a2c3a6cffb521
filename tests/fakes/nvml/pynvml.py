"""NVML for a machine with made-up GPUs. A toy server takes 2 GiB on each card that it was given.

FAKE_GPUS is their number; FAKE_UNIFIED makes them share the host's memory; FAKE_STRANGER puts a pid on each.
"""

import contextlib
import os
from types import SimpleNamespace

import psutil

GIB = 2**30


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


def nvmlDeviceGetMemoryInfo(index):
    if "FAKE_UNIFIED" in os.environ:
        raise NVMLError_NotSupported
    used = 2 * GIB * len(nvmlDeviceGetComputeRunningProcesses(index))
    return SimpleNamespace(total=24 * GIB, used=used, free=24 * GIB - used)
