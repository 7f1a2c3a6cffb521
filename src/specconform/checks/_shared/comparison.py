"""The results and evidence of one case, in either of two runs that are compared."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from specconform._base.errors import InputError
from specconform._evidence.run import REGRESSION, Arms, Hardware, Manifest, Recording, Selected, ServerRecord
from specconform._evidence.scores import ApprovedOutputs
from specconform._evidence.verdict import Compared, Result
from specconform._matrix.checks import installed_checks
from specconform._matrix.matrix import Case, Matrix

BEYOND_CAPACITY = "the default ladder stops one rung above max_sequences"


@dataclass(frozen=True)
class CaseInRun:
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

    def sets_the_pace_for(self, new: "CaseInRun") -> bool:
        """Whether `new`'s timings can be held to these. A port-forward's delays would hide a slower server."""
        return self.machine == new.machine and (new.server.forwarded or not self.server.forwarded)


def machine_of(hardware: Hardware, device: str, server: ServerRecord) -> tuple[str, ...]:
    """The hardware that timings and capacities depend on. It ignores the driver, and which card of a kind was used."""
    used = {uuid for boot in server.boots for uuid in boot.gpus}
    cards = {gpu.name for gpu in hardware.gpus if gpu.uuid in used} or {gpu.name for gpu in hardware.gpus}
    if device == "gpu" and cards:
        return (*sorted(cards), hardware.cpu)
    return hardware.cpu, f"{hardware.cores} cores"


def by_test(results: Iterable[Result]) -> dict[Selected, Result]:
    """Each check's own result, which comes before its warnings."""
    own: dict[Selected, Result] = {}
    for result in results:
        if result.check in installed_checks() and result.check != REGRESSION:
            own.setdefault(result.test, result)
    return own


def name_of(test: Selected | Compared) -> str:
    at = f" at {test.concurrency}" if (test.concurrency or 1) > 1 else ""
    return test.check + (f" on {test.workload}{at}" if test.workload else "")


def label_of(metric: str) -> str:
    return metric.removesuffix("_bytes").replace("_", " ")


def is_measured(result: Result) -> bool:
    """A result that has no floor, or lies too close to one, still has metrics to compare the next run with."""
    return result.verdict in ("pass", "fail") or (result.verdict != "error" and bool(result.metrics))


def is_beyond_capacity(result: Result | None) -> bool:
    return result is not None and result.verdict == "skipped" and result.summary.startswith(BEYOND_CAPACITY)


def recorded_matrix(manifest: Manifest) -> Matrix:
    try:
        return Matrix.restore(Path(manifest.matrix_path), manifest.matrix)
    except InputError as error:
        raise InputError(f"run.json: its copy of the matrix is damaged: {error}") from None
