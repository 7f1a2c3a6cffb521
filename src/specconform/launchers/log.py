"""A server's log file."""

import threading
from collections import deque
from collections.abc import Iterable
from pathlib import Path

from specconform._base.secrets import Redactor

_TAIL_LINES = 25
_MAX_LOG_BYTES = 2**28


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
        """Wait for the last output of a server that has ended."""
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
