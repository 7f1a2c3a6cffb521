"""Holds a matrix against the one that a stored run was made with."""

from pathlib import Path
from typing import Any

from specconform._base.errors import InputError
from specconform._checks.regression.side import machine_of
from specconform._evidence.run import Hardware, Manifest
from specconform._matrix.limits import TRAFFIC_KEYS
from specconform._matrix.matrix import Matrix
from specconform._runner.folder import RunFolder
from specconform._runner.plan import redactor_for

# These say what ran. The other tables only judge or guard it.
RECORDED_TABLES = ("engines", "models", "drafts", "workloads")


def recorded_matrix(manifest: Manifest) -> Matrix:
    try:
        return Matrix.restore(Path(manifest.matrix_path), manifest.matrix)
    except InputError as error:
        raise InputError(f"run.json: its copy of the matrix is damaged: {error}") from None


def with_limits_of(matrix: Matrix, manifest: Manifest) -> Matrix:
    """The recorded servers, with nothing of theirs left to a variable, under this matrix's limits."""
    recorded = {name: manifest.matrix[name] for name in RECORDED_TABLES if name in manifest.matrix}
    return Matrix.restore(matrix.source.path, matrix.tables() | recorded)


def require_same_traffic(matrix: Matrix, manifest: Manifest, verb: str) -> None:
    """Evidence speaks only for the servers that gave it, and the requests that they got."""
    now, then = redactor_for(matrix).data(_traffic(matrix)), _traffic(recorded_matrix(manifest))
    for key in now:
        if not _same(now[key], then[key]):
            what = f"a setting that shapes traffic ({', '.join(TRAFFIC_KEYS)})" if key == "checks" else "this"
            raise matrix.source.error(f"cannot {verb} that run: {what} has changed since it ran", key)


def require_same_machine(stored: RunFolder, matrix: Matrix, here: Hardware) -> None:
    """Else one arm's clocks and noise would be held against another machine's."""
    recorded = stored.manifest().hardware
    for server in stored.servers():
        then, now = (machine_of(each, matrix.file.device, server) for each in (server.hardware or recorded, here))
        if server.settings and then != now:
            raise InputError(f"{stored.path}: cannot resume on {', '.join(now)}: it ran on {', '.join(then)}")


def _traffic(matrix: Matrix) -> dict[str, Any]:
    described = matrix.file.model_dump(mode="json", include={"profile", "device", "seed", *RECORDED_TABLES})
    described["workloads"] = {name: workload.model_dump(mode="json") for name, workload in matrix.workloads.items()}
    described["checks"] = {
        case.id: [limits.model_dump(include={*TRAFFIC_KEYS}) for _, limits in case.checks]
        for case in matrix.cases.values()
    }
    return described


def _same(now: Any, then: Any) -> bool:
    if isinstance(now, dict) and isinstance(then, dict):
        return now.keys() == then.keys() and all(_same(now[key], then[key]) for key in now)
    if isinstance(now, list) and isinstance(then, list):
        return len(now) == len(then) and all(map(_same, now, then))
    return now == then or (isinstance(now, str) and "${" in now)  # a replay leaves these variables unread
