"""Uses servers that something else started, and leaves them running."""

import contextlib
import functools
from collections.abc import Callable

from specconform._base.secrets import Redactor
from specconform._evidence.run import CpuUse
from specconform.engines.engine import Engine, Refusal
from specconform.launchers import network
from specconform.launchers.cpu import CpuMeter
from specconform.launchers.launcher import Instance, Launcher
from specconform.launchers.log import Log


class AttachedInstance(Instance):
    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/").removesuffix("/v1")
        self._cpu = CpuMeter(functools.cache(lambda: network.processes_behind(self.url)))

    def exit_reason(self) -> str | None:
        return None

    def kill(self) -> None:
        """It is not ours to end."""

    def _measuring_cpu(self) -> contextlib.AbstractContextManager[Callable[[], CpuUse]]:
        return self._cpu.measuring()


class AttachedLauncher(Launcher):
    starts_servers = False

    def check(self, engine: Engine) -> None:
        if not engine.deployment.engine.url:
            raise Refusal("to attach to running servers, give url and baseline_url instead", "engines", "launcher")

    def start(self, engine: Engine, log: Log, *, cold: bool) -> contextlib.AbstractContextManager[Instance]:
        return contextlib.nullcontext(AttachedInstance(_url_of(engine)))

    def _describe(self, engine: Engine, redactor: Redactor) -> str:
        return redactor.text(f"already running at {_url_of(engine)}")


def _url_of(engine: Engine) -> str:
    settings = engine.deployment.engine
    return str(settings.url if engine.deployment.speculation else settings.baseline_url)
