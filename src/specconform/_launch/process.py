"""A server that runs as a process of ours."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence

import psutil

from specconform._launch import keeper
from specconform._launch.server import Log, describe_exit

# A process that holds a hundred gigabytes on a GPU takes a while to die.
_STOP_SECONDS = keeper.GRACE_SECONDS + 110


class ProcessServer:
    image: str | None = None

    def __init__(self, command: Sequence[str], env: Mapping[str, str], port: int, log: Log) -> None:
        self.url = f"http://127.0.0.1:{port}"
        self._log = log
        self._ended: str | None = None
        # In a session of its own, Ctrl-C reaches the run alone, and the run decides when the server ends.
        self._keeper = subprocess.Popen(
            [sys.executable, "-P", keeper.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        assert self._keeper.stdin and self._keeper.stdout and self._keeper.stderr
        self._orders, self._status = self._keeper.stdin, self._keeper.stdout
        self._order(json.dumps({"command": list(command), "env": dict(env)}).encode() + b"\n")
        log.follow(self._keeper.stderr)

    def pids(self) -> set[int]:
        try:
            return {child.pid for child in psutil.Process(self._keeper.pid).children(recursive=True)}
        except psutil.Error:
            return set()

    def ended(self) -> str | None:
        if self._ended is None and self._keeper.poll() is not None:
            status = self._status.read()
            self._status.close()
            if not status:  # the keeper itself was killed; the group is still ours
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(self._keeper.pid, signal.SIGKILL)
            self._log.drain()
            self._ended = describe_exit(int(status or self._keeper.returncode))
        return self._ended

    def kill(self) -> None:
        self._order(keeper.KILL)

    def stop(self) -> None:
        with contextlib.suppress(OSError):
            self._orders.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._keeper.wait(_STOP_SECONDS)
        self.ended()

    def _order(self, line: bytes) -> None:
        with contextlib.suppress(OSError, ValueError):  # it has ended already
            self._orders.write(line)
            self._orders.flush()
