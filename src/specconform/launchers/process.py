"""Runs a server as a child process."""

import contextlib
import os
import signal
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

from specconform._base.secrets import Redactor
from specconform._downloads import hub
from specconform.engines.engine import Engine, Refusal
from specconform.launchers import network, reaper
from specconform.launchers.launcher import shown_command
from specconform.launchers.local import HostServer, LocalLauncher
from specconform.launchers.log import Log
from specconform.launchers.reaper_handle import ReaperHandle, describe_exit

# Where libraries keep compiled code, whatever the variables for that say.
_CACHES_IN_HOME = (".cache", ".nv", ".triton", ".tilelang", ".deep_gemm", ".cupy", ".tensorrt_llm")
_WEIGHTS_IN_HOME = (".cache/huggingface", ".cache/modelscope")
_LONGEST_TMPDIR = 60  # engines put sockets there, whose paths may have 107 bytes


class ServerProcess:
    def __init__(self, command: Sequence[str], env: Mapping[str, str], log: Log) -> None:
        self._log = log
        self._ended: str | None = None
        self._reaper = ReaperHandle(reaper.__file__)
        self._reaper_process = self._reaper.process
        self._reaper.launch({"command": list(command), "env": dict(env)}, log)

    def pids(self) -> set[int]:
        try:
            return {child.pid for child in psutil.Process(self._reaper_process.pid).children(recursive=True)}
        except psutil.Error:
            return set()

    def ended(self) -> str | None:
        if self._ended is None and self._reaper_process.poll() is not None:
            status = self._reaper.reports.read()
            self._reaper.reports.close()
            if not status:  # the reaper itself was killed; the group is still ours
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(self._reaper_process.pid, signal.SIGKILL)
            self._log.drain()
            self._ended = describe_exit(int(status or self._reaper_process.returncode))
        return self._ended

    def kill(self) -> None:
        self._reaper.kill()

    def stop(self) -> None:
        self._reaper.release(self._kill_without_reaper)
        self.ended()

    def _kill_without_reaper(self) -> None:
        for pid in self.pids():
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)


class ProcessLauncher(LocalLauncher):
    _address = "127.0.0.1"

    def check(self, engine: Engine) -> None:
        if engine.deployment.engine.image:
            raise Refusal("the process launcher cannot run an image", "engines", "launcher")

    def _describe(self, engine: Engine, redactor: Redactor) -> str:
        return shown_command(engine, self._address, redactor)

    def _launch(
        self, engine: Engine, port: int, log: Log, empty_caches: Path | None
    ) -> tuple[HostServer, dict[str, str]]:
        env = engine.environment()
        if self._gpus:
            # By index, since some engines cannot parse a UUID here; in bus order, CUDA numbers cards as NVML does.
            indices = ",".join(str(gpu.index) for gpu in self._gpus)
            env |= {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": indices}
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(engine.unsafe_variables)}
        if empty_caches and not engine.deployment.engine.keep_compile_cache:
            inherited |= hub.pinned_environment() | _without_caches(empty_caches) | engine.caches_in(empty_caches)
        inherited |= network.proxy_exemptions(inherited)
        return ServerProcess(engine.command(self._address, str(port)), inherited | env, log), env


def _without_caches(scratch: Path) -> dict[str, str]:
    """An empty TMPDIR, and a home that links to all of the real one but its caches: settings and packages stay."""
    real, home = Path.home(), scratch / "home"
    (home / ".cache").mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(OSError):  # a user without a home, or links that an earlier boot has made
        for name in {*(entry.name for entry in real.iterdir()), *_WEIGHTS_IN_HOME}.difference(_CACHES_IN_HOME):
            if os.access(real / name, os.F_OK):
                (home / name).symlink_to(real / name)
    return {"HOME": str(home)} | ({"TMPDIR": str(scratch)} if len(bytes(scratch)) <= _LONGEST_TMPDIR else {})
