"""`specconform suggest`: limits that a good run meets with room to spare."""

import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from specconform._base.errors import InputError
from specconform._base.wording import inert
from specconform._checks.regression.side import by_test
from specconform._evidence.verdict import Result
from specconform._runner.folder import RunFolder

_ROOM = 0.1
_ROOM_FOR_COLD = 0.25  # five requests on one boot
_MIB = 2**20


def limits_for(path: Path) -> str:
    folder = RunFolder(path)
    started, verdict = folder.manifest().started, folder.verdict()
    if verdict is None or verdict.verdict != "pass":
        state = f"{verdict.verdict}: {verdict.summary}" if verdict else "missing"
        raise InputError(f"{path}: limits come from a green run, and this one's verdict is {state}")
    good = [result for result in by_test(verdict.results).values() if not result.troubled]
    lines = [f"# From the run of {started!r}, with room for noise. Speed and memory hold only on its hardware."]
    for case in dict.fromkeys(result.case for result in good):
        if keys := list(_keys([result for result in good if result.case == case])):
            lines += ["", f"[cases.{json.dumps(case)}.checks]", *keys]
    return inert("\n".join(lines))


def _keys(results: Sequence[Result]) -> Iterator[str]:
    for check, key, figure, least in ("acceptance", "min_length", "length", 1), ("speedup", "min_ratio", "speedup", 0):
        # A limit holds at every concurrency of its workload, so the lowest one sets it.
        floors: dict[str, float] = {}
        for result in results:
            if result.check == check and result.workload and (floor := _floor(result, figure, _ROOM)) is not None:
                floors[result.workload] = min(floor, floors.get(result.workload, floor))
        if entries := [f"{json.dumps(name)} = {floor}" for name, floor in floors.items() if floor > least]:
            yield f"{check}.{key} = {{ {', '.join(entries)} }}"
    for result in results:
        if result.check == "cold_start" and (floor := _floor(result, "ratio", _ROOM_FOR_COLD)):
            yield f"cold_start.min_ratio = {min(floor, 1 - _ROOM_FOR_COLD)}"
        if result.check == "memory" and isinstance(peak := result.figures.get("peak_bytes"), int):
            yield f'memory.max_peak = "{math.ceil(peak * (1 + _ROOM) / _MIB)} MiB"'


def _floor(result: Result, figure: str, room: float) -> float | None:
    """Below the whole interval, since that is what a check holds against its floor."""
    interval = result.figures.get(f"{figure}_interval")
    if not isinstance(interval, list):
        return None
    return math.floor(100 * max(interval[0], 0) * (1 - room)) / 100
