"""Traffic that produces evidence."""

import importlib
from typing import Any

from specconform._probes.probe import Probe

# The order in which they run. Any request warms a server, and overload may kill it.
_ORDER = (
    *("cold_start", "identity", "acceptance", "speedup"),
    *("logprobs", "sampling", "streaming", "structured", "stopping", "state", "drafting"),
    *("quality", "soak", "memory"),
)

PROBES: dict[str, Probe[Any, Any]] = {name: importlib.import_module(f"{__name__}.{name}").PROBE for name in _ORDER}
