"""Starts one server, waits until it is ready, and leaves nothing of it behind."""

import contextlib
import hashlib
import importlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from specconform._base import clock
from specconform._base.errors import SetupError
from specconform._base.folders import cache
from specconform._base.progress import Ticker
from specconform._base.wording import size
from specconform._client.control import Control, ControlError
from specconform._client.load import Endpoint
from specconform._engines.recipe import Recipe
from specconform._evidence.run import Boot, Fault, Gpu
from specconform._launch import hub, network
from specconform._launch.attached import AttachedServer
from specconform._launch.container import CACHE, ContainerServer
from specconform._launch.memory import Meter, Watch
from specconform._launch.process import ProcessServer
from specconform._launch.server import Log, Server, free_port
from specconform._matrix.schema import Timeouts, Watchdog
from specconform._probes.deadlines import Deadlines
from specconform._probes.session import MALFORMED, Encoded, Interrupted, Session
from specconform._runner import versions
from specconform._runner.earlier import recorded_matrix
from specconform._runner.folder import RunFolder
from specconform._runner.plan import command_line

_POLL_SECONDS = 0.1
_ATTACH_SECONDS = 30
# These take seconds to import, and a long boot has time to spare. Later, the GPU would wait for them.
_SLOW_IMPORTS = ("openai.resources", "hypothesis.strategies", "jsonschema", "matplotlib.figure")
_LONG_BOOT_SECONDS = 5
_LEAST_FREE_DISK = 2**26
_PORT_IN_USE = re.compile(r"address already in use|couldn't bind HTTP server socket", re.I)
_DISK_FULL = re.compile(r"No space left on device|Disk quota exceeded")


class _PortTaken(SetupError):
    """A port is free when it is picked, but an engine may load for minutes before it listens there."""


@dataclass(frozen=True)
class Booter:
    """Boots the servers of one group, on the devices that it holds."""

    folder: RunFolder
    ticker: Ticker
    timeouts: Timeouts
    floors: Watchdog
    gpus: Sequence[Gpu]
    image: str | None  # pinned, so that both arms run the same one
    chat: bool
    encoded: Encoded = field(default_factory=Encoded)

    @contextlib.contextmanager
    def boot(self, server_id: str, recipe: Recipe, *, cold: bool) -> Iterator[Session]:
        """Raises Interrupted if the server does not become ready."""
        if (free := shutil.disk_usage(self.folder.path).free) < _LEAST_FREE_DISK:
            raise SetupError(f"the disk of {self.folder.path} is full: {size(free)} are free; make room, and --resume")
        self._require_same_build(server_id, boots=(Boot(command=(), env={}, log="", image=self.image),))
        with contextlib.ExitStack() as booted:
            try:
                session = booted.enter_context(self._attempt(server_id, recipe, cold))
            except _PortTaken as taken:
                self.ticker(f"{server_id}: {taken}; trying another")
                session = booted.enter_context(self._attempt(server_id, recipe, cold))
            yield session

    @contextlib.contextmanager
    def _attempt(self, server_id: str, recipe: Recipe, cold: bool) -> Iterator[Session]:
        attached = bool(recipe.deployment.engine.url)
        boots = self.folder.server(server_id).boots
        log = Log(self.folder.path / "servers" / server_id / f"boot-{len(boots) + 1}.log", self.folder.redactor)
        floors = Watchdog.model_construct(min_free_host=0) if attached else self.floors
        meter = Meter(self.gpus)
        meter.require_room(floors)
        self.ticker(f"{server_id}: {'connecting' if attached else 'booting'}")
        with contextlib.ExitStack() as cleanup:
            scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="specconform-")))
            cleanup.callback(meter.wait_for_release)
            launched, boot_start = time.perf_counter(), clock.now()
            port = free_port()
            server, boot = self._launch(recipe, port, log, scratch if cold else None)
            cleanup.callback(server.stop)
            if boot:
                self.folder.update_server(server_id, boots=(*boots, boot))
            watch = cleanup.enter_context(contextlib.closing(Watch(server, meter, floors)))
            control = cleanup.enter_context(
                contextlib.closing(Control(server.url, recipe.api_key(), self.timeouts.stall))
            )
            speculation = recipe.deployment.speculation
            if speculation:  # a draft's arguments may change the template; a baseline takes the ids as they are
                self.encoded.clear()
            wire = recipe.wire(control, speculation.k if speculation else 0)
            endpoint = Endpoint(
                server.url, recipe.api_key(), wire.keep_alive, self.timeouts.request, self.timeouts.stall
            )
            session = Session(
                server,
                wire,
                endpoint,
                log,
                watch,
                self.ticker,
                launched,
                self.chat,
                deadlines=Deadlines(self.timeouts),
                encoded=self.encoded,
            )
            cleanup.callback(lambda: server.kill() if session.stalled else None)
            self._wait_until_ready(session, attached, boot_start)
            if isinstance(server, ProcessServer) and (stranger := network.stranger_on(port, server.pids())):
                raise _PortTaken(f"port {port} was taken by {stranger}, which this run did not start")
            if boot:
                ready = boot.model_copy(update={"seconds": round(clock.now() - boot_start, 2)})
                self.folder.update_server(server_id, boots=(*boots, ready))
                cleanup.callback(self._note_serving, server_id, session)
            self._read_settings(server_id, recipe, session)
            yield session

    def _note_serving(self, server_id: str, session: Session) -> None:
        *earlier, boot = self.folder.server(server_id).boots
        ended = boot.model_copy(update={"serving": round(session.serving_seconds, 2)})
        self.folder.update_server(server_id, boots=(*earlier, ended))

    def _launch(self, recipe: Recipe, port: int, log: Log, empty: Path | None) -> tuple[Server, Boot | None]:
        engine = recipe.deployment.engine
        if engine.url and engine.baseline_url:
            return AttachedServer(engine.url if recipe.deployment.speculation else engine.baseline_url), None
        env, uuids = recipe.environment(), [gpu.uuid for gpu in self.gpus]
        command = command_line(recipe, str(port))
        server: Server
        if self.image:
            # One for each image: a cache holds compiled code, which another image must not get to plant.
            kept = cache("compiled", hashlib.sha256(self.image.encode()).hexdigest()[:16])
            if engine.keep_compile_cache:
                env = recipe.caches_in(Path(CACHE)) | env
            server = ContainerServer(
                self.image,
                command,
                env,
                port=port,
                gpus=uuids,
                files=recipe.files(),
                hub_models=recipe.hub_models(),
                settings=engine.container,
                compile_cache=kept if engine.keep_compile_cache else None,
                log=log,
            )
        else:
            if uuids:
                env |= self._device_variables()
            inherited = {
                name: value for name, value in os.environ.items() if not name.startswith(recipe.unsafe_variables)
            }
            if empty and not engine.keep_compile_cache:
                inherited |= hub.pinned_environment() | recipe.caches_in(empty)
            server = ProcessServer(command, inherited | network.past_the_proxy(inherited) | env, port, log)
        log_name = str(log.path.relative_to(self.folder.path))
        return server, Boot(command=tuple(command), env=env, log=log_name, gpus=tuple(uuids), image=self.image)

    def _device_variables(self) -> dict[str, str]:
        # By index, since some engines cannot parse a UUID here; in bus order, CUDA numbers cards as NVML does.
        return {
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
            "CUDA_VISIBLE_DEVICES": ",".join(str(gpu.index) for gpu in self.gpus),
        }

    def _wait_until_ready(self, session: Session, attached: bool, start: float) -> None:
        patience = min(self.timeouts.boot, _ATTACH_SECONDS) if attached else self.timeouts.boot
        path, unloaded = session.wire.health_path, list(_SLOW_IMPORTS)
        while (status := session.wire.control.status(path)) != 200:
            if death := session.death():
                _blame_the_machine(death)
                _require_readable_gpu(session)
                kind = "boot" if death.kind == "crash" else death.kind
                raise Interrupted(death.model_copy(update={"kind": kind, "message": f"while booting, {death.message}"}))
            if clock.now() - start > patience:
                said = f"answers {status}" if status else "does not answer"
                if attached:
                    raise SetupError(f"{session.server.url}{path} {said}; is the server running there?")
                session.stalled = True
                _require_readable_gpu(session)
                raise Interrupted(
                    session.fault("boot", f"not ready after {patience:g} s (timeouts.boot): {path} {said}")
                )
            self.ticker.detail = session.log.tail().rpartition("\n")[2]
            if unloaded and time.perf_counter() - session.launched > _LONG_BOOT_SECONDS:
                importlib.import_module(unloaded.pop())
            time.sleep(_POLL_SECONDS)

    def _read_settings(self, server_id: str, recipe: Recipe, session: Session) -> None:
        try:
            session.settings = session.wire.settings(session.log.path.read_text(errors="replace"))
        except ControlError as error:
            raise Interrupted(session.explain(error)) from error
        except MALFORMED as error:
            raise SetupError(
                f"the server does not describe itself as {recipe.title} does ({error!r}); check kind"
            ) from error
        self._require_same_build(server_id, settings=session.settings)
        note = recipe.version_note(session.settings.version)
        self.folder.update_server(server_id, settings=session.settings, notes=(note,) if note else ())

    def _require_same_build(self, server_id: str, **build: object) -> None:
        """An upgrade behind the same command or tag shows only here. Old evidence must not pass for the new build's."""
        booted = self.folder.server(server_id).model_copy(update=build)
        # A benchmark boots its servers outside any run.
        cases = recorded_matrix(self.folder.manifest()).cases if (self.folder.path / "run.json").exists() else {}
        for conflict in versions.conflicts(cases, [*self.folder.servers(), booted]):
            if conflict.second is booted:
                raise SetupError(
                    f"cannot add to the evidence of {conflict.first.id}: it ran on {conflict.what} "
                    f"{conflict.first_value}, and this is {conflict.second_value}; go back to that, or start a new run"
                )


def _require_readable_gpu(session: Session) -> None:
    """A server cannot boot on a GPU that is lost."""
    if cause := session.watch.blind_since(time.perf_counter()):
        raise SetupError(f"the server did not boot, and {cause}")


def _blame_the_machine(death: Fault) -> None:
    """Some failed boots say nothing against the engine."""
    for pattern, error, cause in (
        (_PORT_IN_USE, _PortTaken, "a port was taken"),
        (_DISK_FULL, SetupError, "a disk is full"),
    ):
        if found := pattern.search(death.log_tail):
            raise error(f"{cause}: while booting, the server said {found[0]!r}")
