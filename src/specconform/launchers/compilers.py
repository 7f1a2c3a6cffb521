"""Whether a server is building kernels, which can keep a healthy one silent for minutes."""

import contextlib
from collections.abc import Iterable

import psutil

_COMPILERS = frozenset({"ninja", "nvcc", "cicc", "ptxas", "cc1", "cc1plus", "clang", "clang++", "hipcc"})


def any_among(pids: Iterable[int]) -> bool:
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            if process.name() in _COMPILERS and process.status() != psutil.STATUS_ZOMBIE:
                return True
    return False
