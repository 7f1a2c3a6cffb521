"""What the launchers that run a server on this host share: its GPUs, its files and its memory."""

import contextlib
import hashlib
import shutil
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, Protocol

from specconform._base.folders import Progress
from specconform._evidence.run import CpuUse, Gpu
from specconform._matrix.schema import Watchdog
from specconform.engines.engine import Engine, Refusal, Weights
from specconform.launchers import compilers, machine, network, unified
from specconform.launchers.compile_caches import CompileCaches
from specconform.launchers.cpu import CpuMeter
from specconform.launchers.launcher import Instance, Launcher, MemoryReading
from specconform.launchers.log import Log
from specconform.launchers.memory import MemoryMeter, resident_bytes

# Listing a process tree walks all of /proc.
_PID_REFRESH_SECONDS = 1.0


class HostServer(Protocol):
    """A process or a container."""

    def pids(self) -> set[int]: ...
    def ended(self) -> str | None: ...
    def kill(self) -> None: ...
    def stop(self) -> None: ...


class LocalInstance(Instance):
    in_container = False

    def __init__(self, server: HostServer, port: int, meter: MemoryMeter, floors: Watchdog) -> None:
        self.url, self.memory_source = f"http://127.0.0.1:{port}", meter.source
        self._server, self._port, self._meter, self._floors = server, port, meter, floors
        self._cpu = CpuMeter(server.pids)
        self._pids, self._pids_time, self._foreign = set[int](), 0.0, set[int]()

    def exit_reason(self) -> str | None:
        return self._server.ended()

    def kill(self) -> None:
        self._server.kill()

    def memory(self) -> MemoryReading:
        if not self._pids or time.perf_counter() - self._pids_time > _PID_REFRESH_SECONDS:
            self._pids, self._pids_time = self._server.pids(), time.perf_counter()
        reading, foreign = self._meter.measure(self._pids)
        if foreign - self._foreign:
            foreign -= self._server.pids()  # it may be a worker that has just started
        self._foreign |= foreign
        return replace(reading, foreign_pids=foreign)

    def memory_shortage(self, reading: MemoryReading | None) -> str | None:
        return self._meter.below(self._floors, reading)

    def host_memory(self) -> int:
        return resident_bytes(self._server.pids())

    def is_compiling(self) -> bool:
        return compilers.any_among(self._server.pids())

    def _measuring_cpu(self) -> contextlib.AbstractContextManager[Callable[[], CpuUse]]:
        return self._cpu.measuring()

    def _port_conflict(self) -> str | None:
        # A container's port is held by Docker's own proxy.
        other = None if self.in_container else network.foreign_listener_on(self._port, self._server.pids())
        return other and f"port {self._port} was taken by {other}, which this run did not start"


class LocalLauncher(Launcher):
    _downloads_here = True
    _address: ClassVar[str]  # that the server listens on

    def __init__(self) -> None:
        self._gpus: Sequence[Gpu] = ()
        self._fetched: set[Weights] = set()
        self._caches = CompileCaches()
        self._progress: Progress = lambda _: None
        self._notes: list[str] = []  # for the report of every later server

    @abstractmethod
    def _launch(
        self, engine: Engine, port: int, log: Log, empty_caches: Path | None
    ) -> tuple[HostServer, dict[str, str]]:
        """Also returns the variables that it set."""

    def _say(self, note: str) -> None:
        if note not in self._notes:
            self._notes.append(note)
            self._progress(note)

    def _files(self, engine: Engine) -> list[Path]:
        return engine.files()

    def _missing(self, engine: Engine) -> Iterator[Refusal]:
        deployment = engine.deployment
        command = None if deployment.engine.image else deployment.engine.command
        if command and not shutil.which(command[0], path=deployment.env.get("PATH")):
            yield Refusal(f"there is no program {command[0]}", "engines", "command")
        for weights, place in zip(deployment.weights, (("models", "path"), ("drafts", "model")), strict=False):
            if isinstance(weights.source, Path) and not weights.source.exists():
                yield Refusal(f"{weights.source} does not exist", *place)

    def _require_gpus(self, count: int) -> None:
        if count:
            machine.require_gpus(count)

    def stage(self, engine: Engine, progress: Progress) -> str:
        """The fingerprint covers what the matrix does not show: the program, the image and the local weights."""
        if not self._fetched.issuperset(engine.deployment.weights):
            engine.prepare(progress)
            self._fetched.update(engine.deployment.weights)
        program = None if self.image else shutil.which(next(iter(engine.executable()), ""))
        paths = [*self._files(engine), *([Path(program)] if program else [])]
        files = (file for path in paths for file in (sorted(path.iterdir()) if path.is_dir() else [path]))
        stamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.is_file()]
        return hashlib.sha256(repr((self.image, stamps)).encode()).hexdigest()[:16]

    @contextlib.contextmanager
    def reserve(self, gpus: int, progress: Progress) -> Iterator[None]:
        self._progress = progress
        with machine.lease(gpus, progress) as self._gpus, contextlib.closing(self._caches):
            yield

    def _on_ready(self) -> None:
        self._caches.mark_ready()

    @contextlib.contextmanager
    def start(self, engine: Engine, log: Log, *, cold: bool) -> Iterator[Instance]:
        if any(gpu.memory is None for gpu in self._gpus):
            engine = unified.with_safe_defaults(engine, self._say)
        meter, floors, port = MemoryMeter(self._gpus), engine.deployment.watchdog, network.free_port()
        meter.require_room(floors)
        with contextlib.ExitStack() as cleanup:
            reuse = self._shares_kernels and not engine.deployment.speculation
            caches = cleanup.enter_context(self._caches.for_boot(reuse=reuse)) if cold else None
            cleanup.callback(meter.wait_for_release)
            server, env = self._launch(engine, port, log, caches)
            cleanup.callback(server.stop)
            instance = LocalInstance(server, port, meter, floors)
            instance.command, instance.env = engine.command(self._address, str(port)), env
            instance._notes = tuple(self._notes)
            instance.gpus, instance.in_container = [gpu.uuid for gpu in self._gpus], bool(self.image)
            yield instance
