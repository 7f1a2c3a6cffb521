"""Fetches the next group's weights while this group's servers boot, and holds still while any of them is probed."""

import contextlib
import ctypes
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence

from specconform._base.folders import Progress
from specconform.engines.engine import Engine
from specconform.launchers import machine

_SET_PARENT_DEATH_SIGNAL = 1


class Prefetch:
    """Only a head start: the next group fetches whatever is missing, and reports what cannot be had."""

    def __init__(self, adapters: Sequence[Engine]) -> None:
        self._adapters = [adapter for adapter in adapters if _is_remote(adapter)]
        # There, the memory of a paused download would count as the server's.
        if self._adapters and machine.has_unified_memory():
            self._adapters = []
        self._process: subprocess.Popen[bytes] | None = None

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        if self._adapters and self._process is None:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(os.getpid())],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                process_group=0,
            )
            assert self._process.stdin
            with contextlib.suppress(OSError), self._process.stdin:
                pickle.dump(self._adapters, self._process.stdin)
        self._signal(signal.SIGCONT)
        try:
            yield
        finally:
            self._signal(signal.SIGSTOP)

    def finish(self, progress: Progress) -> None:
        """A download that is cut off may have to start again, so it is left to end."""
        self._signal(signal.SIGCONT)
        if self._process and self._process.poll() is None:
            progress("fetching the next weights")
            self._process.wait()

    def close(self) -> None:
        self._signal(signal.SIGKILL)
        if self._process:
            self._process.wait()

    def _signal(self, number: int) -> None:
        if self._process and self._process.poll() is None:
            os.killpg(self._process.pid, number)


def _is_remote(adapter: Engine) -> bool:
    return any(isinstance(weights.source, str) for weights in adapter.deployment.weights)


if __name__ == "__main__":
    # A stopped process cannot notice that the run has died, and would hold the cache's locks for ever.
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    if os.getppid() == int(sys.argv[1]):
        os.nice(10)
        for each in pickle.load(sys.stdin.buffer):
            each.prepare(lambda _: None)
