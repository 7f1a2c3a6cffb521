"""The run's handle on a reaper, the process that ends a server however the run itself ends."""

import contextlib
import json
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping

from specconform._base import clock
from specconform.launchers.log import Log
from specconform.launchers.reaper import GRACE_SECONDS, KILL

# A process that holds a hundred gigabytes on a GPU takes a while to die.
_STOP_SECONDS = GRACE_SECONDS + 110
_LONGEST_LINE = 2**20


class ReaperHandle:
    def __init__(self, *python_arguments: str) -> None:
        # In a session of its own, Ctrl-C reaches the run alone, and the run decides when the server ends.
        self.process = subprocess.Popen(
            [sys.executable, "-P", *python_arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        assert self.process.stdin and self.process.stdout and self.process.stderr
        self._orders, self.reports, self._output = self.process.stdin, self.process.stdout, self.process.stderr

    def launch(self, server: Mapping[str, object], log: Log) -> None:
        log.follow(iter(lambda: self._output.readline(_LONGEST_LINE), b""))
        self._order(json.dumps(server).encode() + b"\n")

    def kill(self) -> None:
        self._order(KILL)

    def release(self, hurry: Callable[[], None]) -> None:
        """Have the reaper stop the server, and wait for it. If Ctrl-C comes meanwhile, `hurry` ends it at once."""
        with contextlib.suppress(OSError):
            self._orders.close()
        try:
            self._wait()
        except KeyboardInterrupt:
            hurry()
            self._wait()
            raise

    def _wait(self) -> None:
        deadline = clock.now() + _STOP_SECONDS
        while self.process.poll() is None and (left := deadline - clock.now()) > 0:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(left)

    def _order(self, line: bytes) -> None:
        with contextlib.suppress(OSError, ValueError):  # it has ended already
            self._orders.write(line)
            self._orders.flush()


def describe_exit(status: int) -> str:
    """A status as `subprocess` gives it: negative for a signal."""
    if status >= 0:
        return f"exited with status {status}"
    name = signal.Signals(-status).name if -status in set(signal.Signals) else f"signal {-status}"
    return f"was killed by {name}" + (", perhaps for lack of memory" if -status == signal.SIGKILL else "")
