"""A server that runs in a container of ours."""

import contextlib
import json
import secrets
import signal
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import psutil

from specconform._base.errors import SetupError
from specconform._launch.container import owner, request
from specconform._launch.container.daemon import connect, remove
from specconform._launch.leash import Leash
from specconform._launch.server import Log, describe_exit

if TYPE_CHECKING:  # the keeper imports this package too, and should start quickly
    from specconform._matrix.schema import Container

_KEEPER = "from specconform._launch.container.keeper import main; main()"
_NO_GPU_RUNTIME = ("could not select device driver", "failed to discover GPU vendor")


class ContainerServer:
    def __init__(
        self,
        image: str,
        command: Sequence[str],
        env: Mapping[str, str],
        *,
        port: int,
        gpus: Sequence[str],
        files: Sequence[Path],
        hub_models: Sequence[str],
        settings: "Container",
        compile_cache: Path | None,
        log: Log,
    ) -> None:
        self.url = f"http://127.0.0.1:{port}"
        self.name = f"specconform-{secrets.token_hex(6)}"
        self._log = log
        self._ended: str | None = None
        self._watcher: threading.Thread | None = None
        wanted = request.build(
            image,
            command,
            env,
            port=port,
            gpus=gpus,
            files=files,
            hub_models=hub_models,
            settings=settings,
            compile_cache=compile_cache,
        )
        launch = {"name": self.name, "request": wanted | {"Labels": owner.labels(self.name)}}
        self._leash = Leash("-c", _KEEPER)
        self._keeper, self._reports = self._leash.process, self._leash.reports
        try:
            self._leash.launch(launch, log)
            started = _next_report(self._reports)
            if "id" not in started:
                log.drain()
                raise SetupError(_explain_start(image, started.get("error") or log.tail()))
            self._first = _first_process(started["id"], started["pid"])
            watcher = threading.Thread(target=self._watch, daemon=True)
            watcher.start()
            self._watcher = watcher
        except BaseException:
            self.kill()
            self.stop()
            raise

    def pids(self) -> set[int]:
        if self._first is None:
            return set()
        try:
            return {self._first.pid, *(child.pid for child in self._first.children(recursive=True))}
        except psutil.Error:
            return set()

    def ended(self) -> str | None:
        return self._ended

    def kill(self) -> None:
        self._leash.kill()

    def stop(self) -> None:
        self._leash.release(self._remove)
        if self._keeper.returncode != 0:
            self._remove()
        if self._keeper.returncode is not None:
            if self._watcher:
                self._watcher.join()
            self._reports.close()

    def _watch(self) -> None:
        with contextlib.suppress(ValueError):  # closed by a start that was interrupted
            end = _next_report(self._reports)
            if not end:  # the keeper itself was killed
                self._remove()
            self._log.drain()
            self._ended = _describe(end)

    def _remove(self) -> None:
        # If the daemon is down, the next run finds the container by its labels.
        with contextlib.suppress(SetupError), connect() as api:
            remove(api, self.name)


def _next_report(reports: IO[bytes]) -> dict[str, Any]:
    return dict(json.loads(reports.readline() or b"{}"))


def _first_process(container: str, pid: int) -> psutil.Process | None:
    """None where the daemon numbers processes otherwise than we do: its pid would be a stranger's here."""
    with contextlib.suppress(OSError, psutil.Error):
        if container in Path(f"/proc/{pid}/cgroup").read_text():
            return psutil.Process(pid)
    return None


def _explain_start(image: str, cause: str) -> str:
    if any(words in cause for words in _NO_GPU_RUNTIME):
        return (
            "Docker cannot give a container a GPU: the daemon has no NVIDIA runtime. "
            f"Install the NVIDIA Container Toolkit and restart Docker. ({cause})"
        )
    return f"could not start a container of {image}: {cause}"


def _describe(end: Mapping[str, Any]) -> str:
    if "status" not in end:
        return f"was lost: {end.get('error', 'the process that watched its container was killed')}"
    status = end["status"]
    if 128 < status < 128 + signal.NSIG:
        status = 128 - status
    if not end.get("out_of_memory"):
        return describe_exit(status)
    if status == -signal.SIGKILL:
        return "was killed by SIGKILL: it ran out of memory"
    return f"{describe_exit(status)} after one of its processes was killed: it ran out of memory"
