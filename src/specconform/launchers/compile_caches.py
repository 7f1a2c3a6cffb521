"""The folder that holds a cold boot's compile caches."""

import contextlib
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path


class CompileCaches:
    """What a server builds while it boots can be kept for the next one. What it builds for a request never is."""

    def __init__(self) -> None:
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._ready_at: int | None = None

    @contextlib.contextmanager
    def for_boot(self, *, reuse: bool) -> Iterator[Path]:
        """With `reuse` it is the same folder as before, since build files hold absolute paths."""
        if not (reuse and self._folder):
            self.close()
        self._folder = self._folder or tempfile.TemporaryDirectory(prefix="specconform-")
        self._ready_at = None
        try:
            yield Path(self._folder.name)
        finally:
            if self._ready_at is None:
                self.close()  # a build may be half done
            else:
                _remove_since(Path(self._folder.name), self._ready_at)

    def mark_ready(self) -> None:
        self._ready_at = time.time_ns()

    def close(self) -> None:
        if self._folder:
            self._folder.cleanup()
        self._folder = None


def _remove_since(folder: Path, moment: int) -> None:
    for parent, _, names in os.walk(folder):  # it follows no link
        for path in (Path(parent, name) for name in names):
            with contextlib.suppress(FileNotFoundError):
                if path.lstat().st_ctime_ns >= moment:
                    path.unlink()
