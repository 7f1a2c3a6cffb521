"""Reads a server's cumulative counters as seldom as possible, since the GPU is idle meanwhile."""

from dataclasses import dataclass

from specconform._evidence.run import Fault
from specconform._evidence.traffic import SpecDecodeCounts
from specconform._probing.faults import Interrupted
from specconform._probing.health import Health
from specconform.engines.client import Counters


@dataclass
class CounterReader:
    health: Health
    _last: Counters | None = None

    def read(self) -> Counters:
        """The reading after one load serves as the reading before the next."""
        self._last = self._last or self.health.client.counters()
        return self._last

    def forget(self) -> None:
        """Call this once any request may have been sent."""
        self._last = None

    def drafts_since(self, before: Counters) -> SpecDecodeCounts | None:
        """For traffic that was not `counted`, or did not go through the session."""
        self.forget()
        drafts = after - before.drafts if before.drafts and (after := self.read().drafts) else None
        if fault := self.restart_in(drafts):
            raise Interrupted(fault)
        return drafts

    def restart_in(self, drafts: SpecDecodeCounts | None) -> Fault | None:
        if drafts and min(drafts.steps, drafts.proposed, drafts.accepted) < 0:
            return self.health.fault("crash", "the server's counters went backwards: a part of it restarted")
        return None
