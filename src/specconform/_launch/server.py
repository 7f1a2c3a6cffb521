"""What the rest of the program knows of a server, however it was started."""

import signal
import socket
import threading
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import Protocol

from specconform._base.secrets import Redactor

_TAIL_LINES = 25
_MAX_LOG_BYTES = 2**28


class Server(Protocol):
    url: str

    def pids(self) -> set[int]:
        """Its processes, as this machine numbers them."""

    def ended(self) -> str | None:
        """How it ended, such as "was killed by SIGABRT"; None while it runs."""

    def kill(self) -> None:
        """End it at once. Safe from any thread."""

    def stop(self) -> None:
        """End it, politely at first, and return when nothing of it is left."""


class Log:
    """A server's output, masked and copied to a file as it comes."""

    def __init__(self, path: Path, redactor: Redactor) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        self.path = path
        self._redactor = redactor
        self._tail: deque[str] = deque(maxlen=_TAIL_LINES)
        self._copier: threading.Thread | None = None

    def follow(self, lines: Iterable[bytes]) -> None:
        self._copier = threading.Thread(target=self._copy, args=(lines,), daemon=True)
        self._copier.start()

    def drain(self) -> None:
        """Wait for the last words of a server that has ended."""
        if self._copier:
            self._copier.join(timeout=5)

    def tail(self) -> str:
        return "\n".join(self._tail.copy())

    def _copy(self, lines: Iterable[bytes]) -> None:
        room = _MAX_LOG_BYTES
        with self.path.open("ab", buffering=0) as file:
            for raw in lines:
                line = self._redactor.text(raw.decode(errors="replace"))
                if shown := line.rstrip().rpartition("\r")[2]:
                    self._tail.append(shown[:400])
                # Reading goes on when writing cannot: a full pipe would hang the server.
                try:
                    room -= file.write(line.encode()) if room > 0 else 0
                except OSError:
                    room = 0


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port: int = listener.getsockname()[1]
    return port


def describe_exit(status: int) -> str:
    """A status as `subprocess` gives it: negative for a signal."""
    if status >= 0:
        return f"exited with status {status}"
    name = signal.Signals(-status).name if -status in set(signal.Signals) else f"signal {-status}"
    return f"was killed by {name}" + (", perhaps for lack of memory" if -status == signal.SIGKILL else "")
