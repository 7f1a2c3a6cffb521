"""The base classes of a launcher and of the server that it starts."""

import contextlib
import shlex
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from specconform._base.errors import SetupError
from specconform._base.folders import Progress
from specconform._base.secrets import Redactor
from specconform._evidence.run import CpuUse, Hardware, ServerRecord
from specconform.engines.engine import Engine, Refusal
from specconform.launchers.log import Log


class PortTaken(SetupError):
    """A port is free when it is picked, but an engine may load for minutes before it listens there."""


@dataclass(frozen=True)
class MemoryReading:
    used: int  # bytes that the server holds
    free: int  # bytes that are left on its device
    foreign_pids: Collection[int] = ()  # other processes on its GPUs
    time: float = field(default_factory=time.perf_counter)


class Instance(ABC):
    """One started server. It may still be loading, and it may be on another host."""

    url: str
    command: Sequence[str] = ()  # this and the next two are shown in reports
    env: Mapping[str, str] = {}
    gpus: Sequence[str] = ()
    memory_source = "this launcher"
    _exit_delay = 3.0  # the seconds for which `exit_reason` may lag behind a broken connection
    _forwarded = False
    _notes: Sequence[str] = ()  # for the report

    @abstractmethod
    def exit_reason(self) -> str | None:
        """How it ended, such as "was killed by SIGABRT"; None while it runs."""

    @abstractmethod
    def kill(self) -> None:
        """End it at once. Any thread may call this."""

    def memory(self) -> MemoryReading:
        """Called 20 times a second. With no memory in use, the memory check is inconclusive."""
        return MemoryReading(0, 0)

    def memory_shortage(self, reading: MemoryReading | None) -> str | None:
        """Why the watchdog must kill it, if so."""
        return None

    def host_memory(self) -> int:
        return 0

    def is_compiling(self) -> bool:
        """Building kernels can keep a healthy server silent for minutes."""
        return False

    def _measuring_cpu(self) -> contextlib.AbstractContextManager[Callable[[], CpuUse]]:
        return contextlib.nullcontext(CpuUse)

    def _lost(self) -> str | None:
        """Why a failure now is not the engine's fault, if so: something else ended it, or cut it off."""
        return None

    def _port_conflict(self) -> str | None:
        return None


class Launcher(ABC):
    """Starts the servers of one group. Register a subclass in the entry-point group `specconform.launchers`."""

    starts_servers: ClassVar[bool] = True  # if not, they cannot be booted cold, booted again or overloaded
    _shares_kernels = False  # whether a cold baseline may reuse what the server before it compiled while booting
    _downloads_here: ClassVar[bool] = False
    _schedules: ClassVar[bool] = False  # whether the machine is known only once a server has been placed on it
    image: str | None = None  # set by `stage`, and pinned, so that both arms run the same one

    def check(self, engine: Engine) -> None:
        """Raise Refusal for what this launcher cannot do. It must need no network."""
        return

    def stage(self, engine: Engine, progress: Progress) -> str:
        """Fetch what the server needs, before any device is held. Returns a fingerprint that a resume compares."""
        return ""

    def reserve(self, gpus: int, progress: Progress) -> contextlib.AbstractContextManager[object]:
        """Hold the devices for as long as the group runs."""
        return contextlib.nullcontext()

    def hardware(self) -> Hardware | None:
        """The machine that runs the servers, unless it is the one that runs the suite."""
        return None

    @abstractmethod
    def start(self, engine: Engine, log: Log, *, cold: bool) -> contextlib.AbstractContextManager[Instance]:
        """Start a server, with empty compile caches if `cold`, and remove all of it on exit.

        The boot is timed from the moment this returns, so waiting in a queue is not counted.
        """

    def _describe(self, engine: Engine, redactor: Redactor) -> str:
        return f"by the launcher {engine.deployment.engine.launcher_name}: {shown_command(engine, '0.0.0.0', redactor)}"

    @staticmethod
    def _named_files(engine: Engine) -> dict[Path, Path]:
        """This machine's files that it mounts because an argument names them, by their paths in a container at `/`."""
        return {}

    def _missing(self, engine: Engine) -> Iterator[Refusal]:
        """What this machine lacks. Another machine may have it, so `plan` only mentions it."""
        return iter(())

    def _continue_from(self, earlier: Sequence[ServerRecord]) -> None:
        """Called after `stage`, with the servers of this group that an earlier command booted."""
        return

    def _on_ready(self) -> None:
        """The server that was last started is ready, and has had no request yet."""
        return

    def _require_gpus(self, count: int) -> None:
        return


def shown_command(engine: Engine, host: str, redactor: Redactor) -> str:
    words = [f"{name}={shlex.quote(value)}" for name, value in redactor.data(engine.environment()).items()]
    command = redactor.data(engine.command(host, "$PORT"))
    return " ".join([*words, *(word if word == "$PORT" else shlex.quote(word) for word in command)])
