"""Traffic that produces evidence."""

from typing import Any

from specconform._evidence.probes import Acceptance, ColdStart, Ladder, Outputs, Scores
from specconform._probes import acceptance, cold_start, identity, memory
from specconform._probes.probe import Probe

COLD_START = Probe("cold_start", ColdStart, cold_start.record, ColdStart, cold_start.repeat, needs_own_server=True)
IDENTITY = Probe("identity", Outputs, identity.write, Scores, identity.score)
ACCEPTANCE = Probe("acceptance", Acceptance, acceptance.record, Acceptance, None)
MEMORY = Probe("memory", Ladder, memory.record, Ladder, memory.repeat, needs_own_server=True, overloads=True)

# In the order in which they run: any request warms a server, and overload may kill it.
PROBES: dict[str, Probe[Any, Any]] = {probe.name: probe for probe in (COLD_START, IDENTITY, ACCEPTANCE, MEMORY)}
