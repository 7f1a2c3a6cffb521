"""One case, as one of the two runs has it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from specconform._evidence.cross_scores import ApprovedOutputs
from specconform._evidence.run import Arms, Hardware, Recording, Selected, ServerRecord
from specconform._evidence.verdict import Compared, Result
from specconform._matrix.limits import CHECK_NAMES
from specconform._matrix.matrix import Case, Matrix

REGRESSION = "regression"


@dataclass(frozen=True)
class Side:
    run_id: str
    matrix: Matrix
    case: Case
    server: ServerRecord
    hardware: Hardware
    results: Mapping[Selected, Result]
    arms: Mapping[str, Arms[Any, Any]]  # by check
    approved_outputs: Recording[ApprovedOutputs] = field(default_factory=Recording)
    red: tuple[str, ...] = ()  # the checks that made an approved run red

    @property
    def machine(self) -> tuple[str, ...]:
        return machine_of(self.hardware, self.matrix.file.device, self.server)


def machine_of(hardware: Hardware, device: str, server: ServerRecord) -> tuple[str, ...]:
    """What clocks and capacities depend on. Another card of the same kind is the same, and so is a new driver."""
    used = {uuid for boot in server.boots for uuid in boot.gpus}
    cards = {gpu.name for gpu in hardware.gpus if gpu.uuid in used} or {gpu.name for gpu in hardware.gpus}
    if device == "gpu" and cards:
        return (*sorted(cards), hardware.cpu)
    return hardware.cpu, f"{hardware.cores} cores"


def by_test(results: Iterable[Result]) -> dict[Selected, Result]:
    """Each check's own result, which comes before its warnings."""
    own: dict[Selected, Result] = {}
    for result in results:
        if result.check in CHECK_NAMES and result.check != REGRESSION:
            own.setdefault(result.test, result)
    return own


def name_of(test: Selected | Compared) -> str:
    at = f" at {test.concurrency}" if (test.concurrency or 1) > 1 else ""
    return test.check + (f" on {test.workload}{at}" if test.workload else "")


def label_of(figure: str) -> str:
    return figure.removesuffix("_bytes").replace("_", " ")
