"""A server that runs in a container of ours."""

import contextlib
import json
import secrets
import signal
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import psutil

from specconform._base.errors import SetupError
from specconform.launchers.docker import owner
from specconform.launchers.docker.daemon import connect, remove
from specconform.launchers.log import Log
from specconform.launchers.reaper_handle import ReaperHandle, describe_exit

_REAPER = "from specconform.launchers.docker.reaper import main; main()"
_NO_GPU_RUNTIME = ("could not select device driver", "failed to discover GPU vendor")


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
                raise SetupError(_explain_start(request["Image"], started.get("error") or log.tail()))
            self._first = _first_process(started["id"], started["pid"])
            watcher = threading.Thread(target=self._watch, daemon=True)
            watcher.start()
            self._watcher = watcher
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
