"""This machine's hardware, and locks that give one group at a time the use of it."""

import contextlib
import os
import platform
import re
import time
from collections.abc import Iterator
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from specconform._base.errors import SetupError
from specconform._base.folders import Progress
from specconform._base.wording import plural
from specconform._evidence.run import Gpu, Hardware
from specconform.launchers import gpus

_POLL_SECONDS = 0.25


def describe() -> Hardware:
    cpu = platform.machine()
    with contextlib.suppress(OSError):
        if name := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            cpu = name[1]
    hardware = Hardware(cpu=cpu, cores=psutil.cpu_count() or 1, memory=psutil.virtual_memory().total)
    with contextlib.suppress(SetupError):
        hardware = hardware.model_copy(update={"gpus": tuple(gpus.visible_gpus())})
        hardware = hardware.model_copy(update={"driver": gpus.driver_version()})
    return hardware


def require_gpus(count: int) -> list[Gpu]:
    return gpus.visible_gpus(at_least=count)


def has_unified_memory() -> bool:
    with contextlib.suppress(SetupError):
        return any(gpu.memory is None for gpu in gpus.visible_gpus())
    return False


@contextlib.contextmanager
def lease(gpu_count: int, progress: Progress) -> Iterator[list[Gpu]]:
    """Wait for that many GPUs that no other worker or run holds. With none, wait for the CPU: timings need it."""
    choices: dict[str, Gpu | None] = {gpu.uuid: gpu for gpu in require_gpus(gpu_count)} if gpu_count else {"cpu": None}
    waiting = False
    while True:
        # All or none: two runs that each kept half of a set would wait for ever.
        with contextlib.ExitStack() as held:
            taken = []
            for name in sorted(choices, key=lambda name: _in_use(choices[name])):
                with contextlib.suppress(Timeout):
                    held.enter_context(_lock(name).acquire(timeout=0))
                    taken.append(choices[name])
                if len(taken) == max(gpu_count, 1):
                    yield [gpu for gpu in taken if gpu]
                    return
        if not waiting:
            wanted = plural(gpu_count, "GPU") if gpu_count else "the CPU"
            progress(f"waiting for {wanted}: another run or worker is busy")
            waiting = True
        time.sleep(_POLL_SECONDS)


def _in_use(gpu: Gpu | None) -> bool:
    try:
        return gpu is not None and bool(gpus.read(gpu).processes)
    except gpus.GpuError:
        return True  # so that any other card is taken first


def _lock(name: str) -> FileLock:
    # Not under TMPDIR or the home folder: jobs of other users must meet the same files.
    folder = Path(os.environ.get("SPECCONFORM_LOCKS") or "/tmp/specconform-locks")
    if not folder.is_dir():
        folder.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(PermissionError):
            folder.chmod(0o777)
    return FileLock(folder / f"{name}.lock", mode=0o666)
