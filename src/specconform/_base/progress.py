"""Live progress, so that nobody stares at a silent boot."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

from specconform._base.wording import duration, inert

_SILENCE_SECONDS = 10


class ProgressLog:
    """Prints each step, and while one lasts, repeats it with its latest `detail`."""

    def __init__(self, write: Callable[[str], object]) -> None:
        self.detail = ""
        self.mask: Callable[[str], str] = str
        self._write = write
        self._fresh_line = ""
        self._start = self._step_start = self._last_line = time.monotonic()
        self._step = ""
        self._end = 0.0  # as it is expected

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._start

    def expect(self, seconds_left: float) -> None:
        self._end = time.monotonic() + seconds_left

    def __call__(self, step: str) -> None:
        self._step, self._step_start, self.detail = step, time.monotonic(), ""
        self._print(step)

    @contextlib.contextmanager
    def ticking(self) -> Iterator[None]:
        def tick() -> None:
            while not done.wait(1):
                if self._step and time.monotonic() - self._last_line >= _SILENCE_SECONDS:
                    waited = f"{time.monotonic() - self._step_start:.0f} s"
                    self._print(f"{self._step} ({waited}{f'; {self.detail[:120]}' if self.detail else ''})")

        done = threading.Event()
        self._step = ""
        self._fresh_line = "\n"  # pytest has begun a line of its own
        threading.Thread(target=tick, daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def _print(self, line: str) -> None:
        self._last_line = time.monotonic()
        minutes, seconds = divmod(int(self._last_line - self._start), 60)
        left = f", about {duration(self._end - self._last_line)} left" if self._end > self._last_line else ""
        self._write(f"{self._fresh_line}[{minutes:2}:{seconds:02}{left}] {inert(self.mask(line))}\n")
        self._fresh_line = ""
