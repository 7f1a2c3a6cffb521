"""A server that runs as a process of ours."""

import contextlib
import os
import signal
from collections.abc import Mapping, Sequence

import psutil

from specconform._launch import keeper
from specconform._launch.leash import Leash
from specconform._launch.server import Log, describe_exit


class ProcessServer:
    def __init__(self, command: Sequence[str], env: Mapping[str, str], port: int, log: Log) -> None:
        self.url = f"http://127.0.0.1:{port}"
        self._log = log
        self._ended: str | None = None
        self._leash = Leash(keeper.__file__)
        self._keeper = self._leash.process
        self._leash.launch({"command": list(command), "env": dict(env)}, log)

    def pids(self) -> set[int]:
        try:
            return {child.pid for child in psutil.Process(self._keeper.pid).children(recursive=True)}
        except psutil.Error:
            return set()

    def ended(self) -> str | None:
        if self._ended is None and self._keeper.poll() is not None:
            status = self._leash.reports.read()
            self._leash.reports.close()
            if not status:  # the keeper itself was killed; the group is still ours
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(self._keeper.pid, signal.SIGKILL)
            self._log.drain()
            self._ended = describe_exit(int(status or self._keeper.returncode))
        return self._ended

    def kill(self) -> None:
        self._leash.kill()

    def stop(self) -> None:
        self._leash.release(self._kill_without_keeper)
        self.ended()

    def _kill_without_keeper(self) -> None:
        for pid in self.pids():
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
