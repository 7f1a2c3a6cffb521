"""`specconform suggest`: limits that a good run meets with room to spare, or known issues for a red one."""

import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from specconform._base.errors import InputError
from specconform._base.wording import inert
from specconform._checks import known_issues
from specconform._checks.regression.side import REGRESSION, by_test, name_of
from specconform._checks.verdict import worst_first
from specconform._evidence.run import LIVE
from specconform._evidence.verdict import Result
from specconform._matrix.codes import NEVER_EXCUSED
from specconform._runner.earlier import recorded_matrix
from specconform._runner.folder import RunFolder
from specconform._runner.results import judged_again, versions_of

_ROOM = 0.1
_ROOM_FOR_COLD = 0.25  # five requests on one boot
_ROOM_FOR_AGREEMENT = 0.02
_MIB = 2**20


def limits_for(path: Path) -> str:
    folder = RunFolder(path)
    started, verdict = folder.manifest().started, folder.verdict()
    if verdict is None or verdict.verdict != "pass":
        state = f"{verdict.verdict}: {verdict.summary}" if verdict else "missing"
        raise InputError(f"{path}: limits come from a green run, and this one's verdict is {state}")
    results = by_test(verdict.results).values()
    lines = [f"# From the run of {started}, with room for noise. Speed and memory hold only on its hardware."]
    for case in dict.fromkeys(result.case for result in results):
        if keys := list(_keys([result for result in results if result.case == case])):
            lines += ["", f"[cases.{json.dumps(case)}.checks]", *keys]
    if len(lines) == 1:
        lines.append("# It supports no stricter limit than it already meets.")
    return inert("\n".join(lines))


def known_issues_for(path: Path) -> str:
    folder = RunFolder(path)
    manifest, verdict = folder.manifest(), folder.verdict()
    if verdict is None or not verdict.finished:
        raise InputError(f"{path}: that run did not finish; resume or replay it first")
    matrix, results = recorded_matrix(manifest), list(verdict.results)
    if any(result.troubled and not result.findings for result in by_test(results).values()):
        results = [*judged_again(matrix, folder, results), *(r for r in results if r.check in (LIVE, REGRESSION))]
    broad = {issue.reason for issue in matrix.file.known_issues if issue.finding is None}
    blocks: dict[object, str] = {}
    for result in worst_first(result for result in results if result.level == "gate" and result.troubled):
        where, case = f"{result.case}, {name_of(result.test)}", matrix.cases.get(result.case)
        if result.verdict != "fail":
            blocks[where] = _comment(f"{where} stays red: no known issue excuses a result that is {result.verdict}")
        for finding in (each for each in result.findings if each.is_red and each.known_issue in (None, *broad)):
            unfinished = result.check == known_issues.INDISPENSABLE and "fault" in result.figures
            if result.check in (LIVE, REGRESSION) or finding.code in NEVER_EXCUSED or unfinished or case is None:
                way = "if it is intended, use supersedes" if result.check == REGRESSION else "it cannot be excused"
                blocks[where, finding.code] = _comment(f"{where} stays red for {finding.code}: {way}")
            else:
                text = known_issues.entry(result, finding, versions_of(case, folder.server(case.id)))
                key = result.case, result.check, result.workload, finding.code
                blocks.setdefault(key, f"{_comment(finding.summary)}\n{text}")
    advice = "Keep only what your traffic can live with, and say why in `reason`."
    head = f"From the run of {manifest.started}. {advice if blocks else 'It has no finding to excuse.'}"
    return inert("\n\n".join([_comment(head), *blocks.values()]))


def _comment(text: str) -> str:
    return f"# {' '.join(text.split())}"


def _keys(results: Sequence[Result]) -> Iterator[str]:
    for check, key, figure in ("acceptance", "min_length", "length"), ("speedup", "min_ratio", "speedup"):
        # A limit gates every concurrency of its workload, so each must meet it.
        floors: dict[str, float] = {}
        for result in results:
            if result.check == check and result.workload:
                floors[result.workload] = min(_floor(result, figure, key, _ROOM), floors.get(result.workload, math.inf))
        if entries := [f"{json.dumps(name)} = {floor}" for name, floor in floors.items() if floor > 1]:
            yield f"{check}.{key} = {{ {', '.join(entries)} }}"
    for result in results:
        if result.check == "cold_start" and (floor := _floor(result, "ratio", "min_ratio", _ROOM_FOR_COLD)):
            yield f"cold_start.min_ratio = {floor}"
        if result.check == "quality" and (floor := _floor(result, "agreement", "min_agreement", _ROOM_FOR_AGREEMENT)):
            yield f"quality.min_agreement = {floor}"
        if (
            result.check == "memory"
            and result.verdict == "pass"
            and isinstance(peak := result.figures.get("peak_bytes"), int)
        ):
            ceiling, old = math.ceil(peak * (1 + _ROOM) / _MIB), result.figures.get("max_peak_bytes")
            if not isinstance(old, int) or ceiling * _MIB < old:
                yield f'memory.max_peak = "{ceiling} MiB"'


def _floor(result: Result, figure: str, key: str, room: float) -> float:
    """Below the whole interval, which is what a check judges. Zero if it is no stricter than the old floor."""
    interval, old = result.figures.get(f"{figure}_interval"), result.figures.get(key)
    if result.troubled or not isinstance(interval, list) or "versus" in result.figures:
        return 0
    low = min(interval[0], 1) if result.check == "cold_start" else interval[0]
    floor = math.floor(100 * max(low, 0) * (1 - room)) / 100
    return 0 if isinstance(old, int | float) and floor <= old else floor
