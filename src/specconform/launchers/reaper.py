"""Runs between specconform and a server, so that no process outlives the run, even a run that gets SIGKILL.

It reads the command from standard input, and writes the server's exit status to standard output. When standard
input closes, as it does however the run ends, it ends the server and everything that the server started.
"""

import contextlib
import ctypes
import json
import os
import select
import signal
import subprocess
import sys
import time

import psutil

KILL = b"kill\n"
GRACE_SECONDS = 10
_PR_SET_CHILD_SUBREAPER = 36


def _signal_descendants(number: signal.Signals) -> int:
    living = 0
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)
            living += 1
    return living


def _reap() -> None:
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def main() -> None:
    if sys.platform == "linux":
        # Orphans come to us, not to init, so a worker that left its process group is still found.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    orders = os.fdopen(0, "rb", buffering=0)
    launch = json.loads(orders.readline())
    try:
        server = subprocess.Popen(launch["command"], env=launch["env"], stdin=subprocess.DEVNULL, stdout=sys.stderr)
    except OSError as error:
        print(f"could not start {launch['command'][0]}: {error.strerror}", file=sys.stderr)
        print(127)
        return
    signal.signal(signal.SIGTERM, lambda *_: server.terminate())
    while server.poll() is None and not select.select([orders], [], [], 0.05)[0]:
        pass
    if server.poll() is None and orders.readline() != KILL:
        server.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            server.wait(GRACE_SECONDS)
    _signal_descendants(signal.SIGKILL)
    status = server.wait()
    while _signal_descendants(signal.SIGKILL):
        time.sleep(0.02)
        _reap()
    with contextlib.suppress(BrokenPipeError):
        os.write(1, b"%d\n" % status)


if __name__ == "__main__":
    main()
