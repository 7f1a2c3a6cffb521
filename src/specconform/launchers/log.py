"""A server's log file."""

import functools
import re
import threading
from collections import deque
from collections.abc import Iterable, Sequence
from pathlib import Path

from specconform._base.secrets import Redactor

_TAIL_LINES = 25
_LINES_SEARCHED = 1000  # several processes may each print a traceback after the cause
_MOST_CAUSES = 6
_MAX_LOG_BYTES = 2**28
_CAUSE = re.compile(
    r"ASSERT|[Aa]ssertion\b.*\bfailed|(?<![\w.])[\w.]*(?:Error|Exception)(?::(?!:)|$)|(?:CUDA|HIP|NCCL) error"
    r"|[Ff]atal (?:Python )?error|terminate called|what\(\):|panicked at|Segmentation fault"
    r"|^\S+\.(?:c|cc|cpp|cu|cuh|h):\d+: "
)
_NO_CAUSE = re.compile(r"\bWARN(?:ING)?\b|\b(?:except|raise) |^\s*#\d+ ")


def causes(lines: Sequence[str]) -> list[str]:
    """The assertions and exceptions near the end of a log, each once, without the backtraces around them."""
    lines, found = lines[-_LINES_SEARCHED:], dict[str, list[str]]()
    for index, line in enumerate(lines):
        if cause := _cause_in(line):
            # Python names the place before the exception, and a bare `assert` says nothing else.
            frames = [at for at in range(max(0, index - 3), index) if 'File "' in lines[at]]
            found.setdefault(cause, list(lines[max(frames, default=index) : index + 1]))
    return [line for group in list(found.values())[-_MOST_CAUSES:] for line in group]


@functools.lru_cache(maxsize=2 * _LINES_SEARCHED)  # a boot asks for the tail ten times a second
def _cause_in(line: str) -> str:
    """Without the time and the process id before it."""
    found = _CAUSE.search(line)
    return line[found.start() :] if found and not _NO_CAUSE.search(line) else ""


class Log:
    """A server's output, masked and copied to a file as it comes."""

    def __init__(self, path: Path, redactor: Redactor) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        self.path = path
        self._redactor = redactor
        self._tail: deque[str] = deque(maxlen=_LINES_SEARCHED)
        self._copier: threading.Thread | None = None

    def follow(self, lines: Iterable[bytes]) -> None:
        self._copier = threading.Thread(target=self._copy, args=(lines,), daemon=True)
        self._copier.start()

    def drain(self) -> None:
        """Wait for the last output of a server that has ended."""
        if self._copier:
            self._copier.join(timeout=5)

    def tail(self) -> str:
        """The last lines. Before them stands any cause that a backtrace has pushed out."""
        lines = list(self._tail.copy())
        earlier = [line for line in causes(lines) if line not in lines[-_TAIL_LINES:]]
        return "\n".join([*earlier, *(["[...]"] if earlier else ()), *lines[-_TAIL_LINES:]])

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
