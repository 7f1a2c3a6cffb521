"""A server that runs in a container of ours."""

import contextlib
import json
import re
import secrets
import signal
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import psutil

from specconform._base import clock
from specconform._base.errors import SetupError
from specconform.launchers import network
from specconform.launchers.docker import owner
from specconform.launchers.docker.daemon import connect, remove
from specconform.launchers.log import Log
from specconform.launchers.reaper_handle import ReaperHandle, describe_exit

_REAPER = "from specconform.launchers.docker.reaper import main; main()"
_NO_GPU_RUNTIME = ("could not select device driver", "failed to discover GPU vendor")
_CONTAINER_MARKS = ("/.dockerenv", "/run/.containerenv")
_PUBLISH_SECONDS = 5
_NOT_OUR_MACHINE = (
    "If the run is in a container that has the host's Docker socket, give that container --network host and "
    "--pid host, and mount the weights at the paths that they have on the host. A remote daemon cannot be used."
)


class ServerContainer:
    def __init__(self, request: dict[str, Any], port: int, log: Log) -> None:
        """`request` is what `request.build` returns."""
        self.url = f"http://127.0.0.1:{port}"
        self.name = f"specconform-{secrets.token_hex(6)}"
        self._log = log
        self._ended: str | None = None
        self._watcher: threading.Thread | None = None
        launch = {"name": self.name, "request": request | {"Labels": owner.labels(self.name)}}
        self._reaper = ReaperHandle("-c", _REAPER)
        self._reaper_process, self._reports = self._reaper.process, self._reaper.reports
        try:
            self._reaper.launch(launch, log)
            started = _next_report(self._reports)
            if "id" not in started:
                log.drain()
                raise SetupError(_explain_start(request, started.get("error") or log.tail()))
            self._first = _first_process(started["id"], started["pid"])
            watcher = threading.Thread(target=self._watch, daemon=True)
            watcher.start()
            self._watcher = watcher
            if self._first is None or any(Path(mark).exists() for mark in _CONTAINER_MARKS):
                self._require_published(port)
        except BaseException:
            self.kill()
            self.stop()
            raise

    def pids(self) -> set[int]:
        with contextlib.suppress(psutil.Error):
            if self._first is not None:
                return {self._first.pid, *(child.pid for child in self._first.children(recursive=True))}
        return set()

    def ended(self) -> str | None:
        return self._ended

    def kill(self) -> None:
        self._reaper.kill()

    def stop(self) -> None:
        self._reaper.release(self._remove)
        if self._reaper_process.returncode != 0:
            self._remove()
        if self._reaper_process.returncode is not None:
            if self._watcher:
                self._watcher.join()
            self._reports.close()

    def _require_published(self, port: int) -> None:
        """The daemon holds a published port from the start. Without it, the boot would wait out its deadline."""
        deadline = clock.now() + _PUBLISH_SECONDS
        while not network.is_held(port) and not self._ended:
            if clock.now() > deadline:
                raise SetupError(f"Docker published port {port} where this run cannot reach it. {_NOT_OUR_MACHINE}")
            time.sleep(0.1)

    def _watch(self) -> None:
        with contextlib.suppress(ValueError):  # closed by a start that was interrupted
            end = _next_report(self._reports)
            if not end:  # the reaper itself was killed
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
    """None where the daemon numbers processes otherwise than we do: its pid would name a foreign process here."""
    with contextlib.suppress(OSError, psutil.Error):
        if container in Path(f"/proc/{pid}/cgroup").read_text():
            return psutil.Process(pid)
    return None


def _explain_start(request: Mapping[str, Any], cause: str) -> str:
    if any(words in cause for words in _NO_GPU_RUNTIME):
        return (
            "Docker cannot give a container a GPU: the daemon has no NVIDIA runtime. "
            f"Install the NVIDIA Container Toolkit and restart Docker. ({cause})"
        )
    if "unresolvable CDI devices" in cause:
        return (
            "the daemon has no CDI device for the GPU. Install the NVIDIA Container Toolkit, and run "
            f"`nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`. ({cause})"
        )
    sources = [mount["Source"] for mount in request["HostConfig"]["Mounts"] if mount["Type"] == "bind"]
    lacking = re.search(r"bind source path does not exist: (.*)|statfs (.*): no such file", cause)
    if lacking and (path := lacking[1] or lacking[2]) in sources and Path(path).exists():
        return f"the Docker daemon does not see {path}, though this run does. {_NOT_OUR_MACHINE}"
    if "rlimit" in cause:
        cause += ". The daemon may not raise a limit above its own; lower container.ulimits, or raise the daemon's"
    return f"could not start a container of {request['Image']}: {cause}"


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
