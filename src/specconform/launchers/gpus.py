"""NVIDIA GPUs, through NVML."""

import contextlib
import os
from dataclasses import dataclass
from typing import Any

from specconform._base.errors import SetupError
from specconform._base.wording import plural
from specconform._evidence.run import Gpu

_NO_MIG = (
    "a run takes only whole GPUs, whose memory it can read. "
    "Use one without MIG, or start the servers yourself and give their url and baseline_url"
)


class GpuError(SetupError):
    """NVML gave no answer about a card, such as one that has fallen off the bus."""


@dataclass(frozen=True)
class GpuReading:
    used: int | None  # None on a machine with unified memory
    free: int | None
    processes: dict[int, int | None]  # bytes by pid, where the driver tells


def _nvml() -> Any:
    import pynvml

    return pynvml


def visible_gpus(at_least: int = 1) -> list[Gpu]:
    """The GPUs that this run may use. Raises SetupError, with the reason, if there are too few."""
    nvml = _nvml()
    gpus, split = [], set()
    try:
        nvml.nvmlInit()
        for index in range(nvml.nvmlDeviceGetCount()):
            handle = nvml.nvmlDeviceGetHandleByIndex(index)
            if _in_mig_mode(handle):
                split.add(index)
            memory = None if index in split else _memory(handle)
            uuid, name = nvml.nvmlDeviceGetUUID(handle), nvml.nvmlDeviceGetName(handle)
            gpus.append(Gpu(index=index, uuid=uuid, name=name, memory=memory and memory.total))
    except nvml.NVMLError as error:
        raise SetupError(f"no GPU: the NVIDIA driver did not answer ({error}); check that nvidia-smi works") from error
    if not gpus:
        raise SetupError("no GPU: the NVIDIA driver lists none")
    chosen = _allowed(gpus)
    whole = [gpu for gpu in chosen if gpu.index not in split]
    if len(whole) < at_least:
        cause = f"this server needs {plural(at_least, 'GPU')}, and this run can see {len(whole)}"
        if skipped := [f"GPU {gpu.index}" for gpu in chosen if gpu.index in split]:
            cause += f"; MIG is enabled on {', '.join(skipped)}, and {_NO_MIG}"
        raise SetupError(cause)
    return whole


def _allowed(gpus: list[Gpu]) -> list[Gpu]:
    if (allowed := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return gpus
    names = [name.strip() for name in allowed.split(",") if name.strip()]
    if chosen := [gpu for gpu in gpus if str(gpu.index) in names or gpu.uuid.startswith(tuple(names))]:
        return chosen
    if any(name.startswith("MIG-") for name in names):
        raise SetupError(f"no GPU: CUDA_VISIBLE_DEVICES names a MIG instance, and {_NO_MIG}")
    raise SetupError(f"no GPU: CUDA_VISIBLE_DEVICES={allowed!r} hides all {len(gpus)}")


def _in_mig_mode(handle: Any) -> bool:
    nvml = _nvml()
    try:
        current, _ = nvml.nvmlDeviceGetMigMode(handle)
    except nvml.NVMLError:  # a card or a driver that has no MIG
        return False
    return bool(current)


def driver_version() -> str:
    nvml = _nvml()
    try:
        return str(nvml.nvmlSystemGetDriverVersion())
    except nvml.NVMLError as error:
        raise GpuError(f"NVML could not read the driver's version ({error})") from error


def read(gpu: Gpu) -> GpuReading:
    nvml = _nvml()
    try:
        return _read(nvml.nvmlDeviceGetHandleByUUID(gpu.uuid))
    except nvml.NVMLError as error:
        raise GpuError(f"NVML could not read GPU {gpu.index} ({error}); check nvidia-smi and dmesg") from error


def _read(handle: Any) -> GpuReading:
    nvml = _nvml()
    processes = {}
    with contextlib.suppress(nvml.NVMLError_NotSupported, nvml.NVMLError_NoPermission):
        processes = {entry.pid: entry.usedGpuMemory for entry in nvml.nvmlDeviceGetComputeRunningProcesses(handle)}
    memory = _memory(handle)
    return GpuReading(memory and memory.used, memory and memory.free, processes)


def _memory(handle: Any) -> Any:
    nvml = _nvml()
    try:
        return nvml.nvmlDeviceGetMemoryInfo(handle)
    except nvml.NVMLError_NotSupported:
        return None
