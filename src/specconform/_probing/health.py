"""Whether a running server is still alive, and which fault explains it if not."""

import time
from dataclasses import dataclass

from specconform._base import clock
from specconform._client.control import ControlError
from specconform._evidence.run import Fault, FaultKind
from specconform._probing import faults
from specconform._probing.watch import MemoryWatch
from specconform.engines.client import EngineClient
from specconform.launchers.launcher import Instance
from specconform.launchers.log import Log


@dataclass
class Health:
    instance: Instance
    client: EngineClient
    log: Log
    watch: MemoryWatch
    stalled: bool = False

    @property
    def usable(self) -> bool:
        return not self.stalled and not self.watch.tripped and self.instance.exit_reason() is None

    def hung(self, what: str) -> Fault:
        self.stalled = True
        health = self.client.control.status(self.client.health_path)
        said = f"answers {health}" if health else "does not answer either"
        return self.fault("stall", f"the server hung: {what}, and {self.client.health_path} {said}")

    def explain(self, error: ControlError) -> Fault:
        if death := self.death(wait=True):
            return death
        if error.status is None:
            self.stalled = True
            return self.fault("stall", f"the server stopped answering: {error}")
        return self.fault(faults.blame(error.status), str(error))

    def death(self, *, wait: bool = False) -> Fault | None:
        deadline = clock.now() + (self.instance._exit_delay if wait or self.watch.tripped else 0)
        while (ended := self.instance.exit_reason()) is None and clock.now() < deadline:
            time.sleep(0.05)
        if self.watch.tripped:
            return self.fault("watchdog", f"the watchdog killed the server: {self.watch.tripped}")
        return self.fault("crash", f"the server {ended}") if ended else None

    def fault(self, kind: FaultKind, message: str) -> Fault:
        if kind not in ("error", "unsupported", "watchdog") and (cause := self.instance._lost()):
            kind, message = "error", cause
        return Fault(kind=kind, message=message, log_tail=self.log.tail())
