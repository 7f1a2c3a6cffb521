"""Compares a matrix with the one that a stored run was made with."""

from collections.abc import Iterable
from typing import Any

from specconform._base.errors import InputError
from specconform._evidence.folder import RunFolder
from specconform._evidence.run import Hardware, Manifest
from specconform._matrix.checks import installed_checks
from specconform._matrix.matrix import Matrix
from specconform._runner.plan import launcher_class, redactor_for
from specconform.checks._shared.comparison import machine_of, recorded_matrix

# These say what ran. The other tables only judge or guard it.
RECORDED_TABLES = ("engines", "models", "drafts", "workloads")


def with_limits_of(matrix: Matrix, manifest: Manifest) -> Matrix:
    """The stored server config, with environment variables already expanded, under this matrix's limits."""
    recorded = {name: manifest.matrix[name] for name in RECORDED_TABLES if name in manifest.matrix}
    return Matrix.restore(matrix.source.path, matrix.tables() | recorded)


def require_same_traffic(matrix: Matrix, manifest: Manifest, verb: str) -> None:
    """Evidence speaks only for the servers that gave it, and the requests that they got. A resume may add cases."""
    recorded = recorded_matrix(manifest)
    compared = [name for name in matrix.cases if name in recorded.cases or verb != "resume"]
    now, then = redactor_for(matrix).data(_traffic(matrix, compared)), _traffic(recorded, recorded.cases)
    for key in now:
        if not _same(now[key], then[key]):
            keys = dict.fromkeys(key for check in installed_checks().values() for key in check.settings.traffic_keys)
            what = f"a setting that shapes traffic ({', '.join(keys)})" if key == "checks" else "this"
            raise matrix.source.error(f"cannot {verb} that run: {what} has changed since it ran", key)


def require_same_machine(stored: RunFolder, matrix: Matrix, here: Hardware) -> None:
    """Otherwise the two arms' timings and noise would come from different machines."""
    recorded = stored.manifest().hardware
    for server, case in ((stored.server(case.id), case) for case in matrix.cases.values()):
        if (launcher := launcher_class(matrix, case)())._schedules:
            continue  # it compares the machine that it is given
        both = server.hardware or recorded, launcher.hardware() or here
        then, now = (machine_of(each, matrix.file.device, server) for each in both)
        if server.settings and then != now:
            raise InputError(f"{stored.path}: cannot resume on {', '.join(now)}: it ran on {', '.join(then)}")


def _traffic(matrix: Matrix, case_ids: Iterable[str]) -> dict[str, Any]:
    cases = [matrix.cases[name] for name in case_ids]
    return matrix.file.model_dump(include={"profile", "device", "seed"}) | {
        "engines": {case.engine_name: case.engine.model_dump(mode="json") for case in cases},
        "models": {case.model_name: case.model.model_dump(mode="json") for case in cases},
        "drafts": {case.id: case.draft.model_dump(mode="json", exclude={"k", "engines", "models"}) for case in cases},
        "workloads": {name: workload.model_dump(mode="json") for name, workload in matrix.workloads.items()},
        "checks": {
            case.id: [each.model_dump(include={*each.traffic_keys}) for _, each in case.checks] for case in cases
        },
    }


def _same(now: Any, then: Any) -> bool:
    if isinstance(now, dict) and isinstance(then, dict):
        return now.keys() == then.keys() and all(_same(now[key], then[key]) for key in now)
    if isinstance(now, list) and isinstance(then, list):
        return len(now) == len(then) and all(map(_same, now, then))
    return now == then or (isinstance(now, str) and "${" in now)  # a replay leaves these variables unread
