"""Starts one server, waits until it is ready, and leaves nothing of it behind."""

import contextlib
import importlib
import re
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from specconform._base import clock
from specconform._base.errors import SetupError
from specconform._base.progress import ProgressLog
from specconform._base.wording import size
from specconform._client.control import ControlClient, ControlError
from specconform._client.exchange import Endpoint
from specconform._evidence.folder import RunFolder
from specconform._evidence.run import Boot, Fault, ServerSettings
from specconform._matrix.matrix import Matrix
from specconform._matrix.schema import Timeouts
from specconform._probing.deadlines import Deadlines
from specconform._probing.faults import Interrupted
from specconform._probing.health import Health
from specconform._probing.session import Session, TokenCache
from specconform._probing.watch import MemoryWatch
from specconform._runner import versions
from specconform.engines.engine import Engine
from specconform.launchers.launcher import Launcher, PortTaken
from specconform.launchers.log import Log

_POLL_SECONDS = 0.1
_ATTACH_SECONDS = 30
_SHARED = "the server is attached, and others may be using it"
# These take seconds to import, and a long boot has time to spare. Later, the GPU would wait for them.
_SLOW_IMPORTS = ("openai.resources", "hypothesis.strategies", "jsonschema", "matplotlib.figure")
_LONG_BOOT_SECONDS = 5
_COMPILER_POLL_SECONDS = 1
_LONGEST_COMPILE_SECONDS = 4 * 3600  # a compiler can hang too
_LEAST_FREE_DISK = 2**26
# The errors of reading a message that lacks a field, or has one of the wrong type.
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError)
_PORT_IN_USE = re.compile(r"address already in use|couldn't bind HTTP server socket", re.I)
_DISK_FULL = re.compile(r"No space left on device|Disk quota exceeded")
# As the first process of a container says it: Docker's, and Podman's.
_NO_PROGRAM = re.compile(r"\[FATAL tini .*\] exec .* failed: .*|failed to exec pid1: .*")


@dataclass(frozen=True)
class Booter:
    """Boots the servers of one group, through its launcher."""

    folder: RunFolder
    progress: ProgressLog
    matrix: Matrix
    launcher: Launcher
    chat: bool
    encoded: TokenCache = field(default_factory=TokenCache)

    @property
    def timeouts(self) -> Timeouts:
        return self.matrix.file.timeouts

    @contextlib.contextmanager
    def boot(self, server_id: str, adapter: Engine, *, cold: bool) -> Iterator[Session]:
        """Raises Interrupted if the server does not become ready."""
        if (free := shutil.disk_usage(self.folder.path).free) < _LEAST_FREE_DISK:
            raise SetupError(f"the disk of {self.folder.path} is full: {size(free)} are free; make room, and --resume")
        self._require_same_build(server_id, boots=(Boot(command=(), env={}, log="", image=self.launcher.image),))
        with contextlib.ExitStack() as booted:
            try:
                session = booted.enter_context(self._attempt(server_id, adapter, cold))
            except PortTaken as taken:
                self.progress(f"{server_id}: {taken}; trying another")
                session = booted.enter_context(self._attempt(server_id, adapter, cold))
            yield session

    @contextlib.contextmanager
    def _attempt(self, server_id: str, adapter: Engine, cold: bool) -> Iterator[Session]:
        boots, ours = self.folder.server(server_id).boots, self.launcher.starts_servers
        log_name = f"servers/{server_id}/boot-{len(boots) + 1}.log"
        log = Log(self.folder.path / log_name, self.folder.redactor)
        self.progress(f"{server_id}: {'booting' if ours else 'connecting'}")
        with contextlib.ExitStack() as cleanup:

            def store(boot: Boot) -> None:
                if ours:
                    self.folder.update_server(server_id, boots=(*boots, boot))

            instance = cleanup.enter_context(self.launcher.start(adapter, log, cold=cold))
            launched, boot_start = time.perf_counter(), clock.now()
            shown = {"command": instance.command, "env": instance.env, "gpus": instance.gpus}
            store(boot := Boot.model_validate(shown | {"log": log_name, "image": self.launcher.image}))
            watch = cleanup.enter_context(contextlib.closing(MemoryWatch(instance)))
            key = adapter.api_key()
            control = cleanup.enter_context(contextlib.closing(ControlClient(instance.url, key, self.timeouts.stall)))
            health = Health(instance, adapter._client(control), log, watch)
            cleanup.callback(lambda: instance.kill() if health.stalled else None)
            self._wait_until_ready(adapter, health, boot_start)
            self.launcher._on_ready()
            store(boot := boot.model_copy(update={"seconds": round(clock.now() - boot_start, 2)}))
            if (
                adapter.deployment.speculation
            ):  # a draft's arguments may change the template; a baseline takes the ids as they are
                self.encoded.clear()
            endpoint = Endpoint(instance.url, key, health.client.keep_alive, self.timeouts.request, self.timeouts.stall)
            settings, deadlines = self._read_settings(server_id, adapter, health), Deadlines(self.timeouts)
            session = Session(health, endpoint, settings, self.progress, launched, self.chat, deadlines, self.encoded)
            session.layout = adapter._layout(settings, log.path.read_text(errors="replace"))
            session.attached = not ours
            session.state_changes = [
                change if ours else replace(change, left_out=_SHARED) for change in adapter._state_changes(settings)
            ]
            cleanup.callback(lambda: store(boot.model_copy(update={"serving": round(session.serving_seconds, 2)})))
            yield session

    def _wait_until_ready(self, adapter: Engine, health: Health, start: float) -> None:
        attached = not self.launcher.starts_servers
        patience = min(self.timeouts.boot, _ATTACH_SECONDS) if attached else self.timeouts.boot
        path, unloaded = health.client.health_path, list(_SLOW_IMPORTS)
        compiling, looked = 0.0, start
        while (status := health.client.control.status(path)) != 200:
            if death := health.death():
                _blame_the_machine(death)
                if problem := adapter._setup_problem(death.log_tail):
                    raise SetupError(problem)
                _require_readable_gpu(health)
                kind = "boot" if death.kind == "crash" else death.kind
                raise Interrupted(death.model_copy(update={"kind": kind, "message": f"while booting, {death.message}"}))
            if not attached and (since := clock.now() - looked) > min(_COMPILER_POLL_SECONDS, patience):
                looked += since
                if health.instance.is_compiling():
                    compiling = min(compiling + since, _LONGEST_COMPILE_SECONDS)
            if (clock.now() if attached else looked) - start - compiling > patience:
                said = f"answers {status}" if status else "does not answer"
                if attached:
                    raise SetupError(f"{health.instance.url}{path} {said}; is the server running there?")
                health.stalled = True
                _require_readable_gpu(health)
                besides = f", besides {compiling:.0f} s of compiling" if compiling else ""
                message = (
                    f"not ready after {patience:g} s (timeouts.boot){besides}: {path} {said}. If it was still building "
                    "or tuning kernels, raise timeouts.boot, and set keep_compile_cache so that later boots reuse them"
                )
                raise Interrupted(health.fault("boot", message))
            self.progress.detail = health.log.tail().rpartition("\n")[2]
            if unloaded and clock.now() - start > _LONG_BOOT_SECONDS:
                importlib.import_module(unloaded.pop())
            time.sleep(_POLL_SECONDS)
        if conflict := health.instance._port_conflict():
            raise PortTaken(conflict)

    def _read_settings(self, server_id: str, adapter: Engine, health: Health) -> ServerSettings:
        try:
            settings = health.client.settings(health.log.path.read_text(errors="replace"))
        except ControlError as error:
            raise Interrupted(health.explain(error)) from error
        except _MALFORMED as error:
            cause = f"the server does not describe itself as {adapter.title} does ({error!r}); check kind"
            raise SetupError(cause) from error
        self._require_same_build(server_id, settings=settings)
        notes = tuple(filter(None, [adapter.version_note(settings.version), *adapter._notes()]))
        self.folder.update_server(server_id, settings=settings, notes=notes, hardware=self.launcher.hardware())
        return settings

    def _require_same_build(self, server_id: str, **build: object) -> None:
        """An upgrade behind the same command or tag shows only here. Old evidence must not pass for the new build's."""
        booted = self.folder.server(server_id).model_copy(update=build)
        for conflict in versions.conflicts(self.matrix.cases, [*self.folder.servers(), booted]):
            if conflict.second is booted:
                raise SetupError(
                    f"cannot add to the evidence of {conflict.first.id}: it ran on {conflict.what} "
                    f"{conflict.first_value}, and this is {conflict.second_value}; go back to that, or start a new run"
                )


def _require_readable_gpu(health: Health) -> None:
    """A server cannot boot on a GPU that is lost."""
    if cause := health.watch.blind_since(time.perf_counter()):
        raise SetupError(f"the server did not boot, and {cause}")


def _blame_the_machine(death: Fault) -> None:
    """Some failed boots say nothing against the engine."""
    causes = (
        (_PORT_IN_USE, PortTaken, "a port was taken"),
        (_DISK_FULL, SetupError, "a disk is full"),
        (_NO_PROGRAM, SetupError, "the image cannot run the engine's command"),
    )
    for pattern, error, cause in causes:
        if found := pattern.search(death.log_tail):
            raise error(f"{cause}: while booting, the server said {found[0]!r}")
