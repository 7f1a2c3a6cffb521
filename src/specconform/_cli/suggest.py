"""`specconform suggest`: limits that a good run meets with room to spare, or known issues for a red one."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from specconform._base.errors import InputError
from specconform._base.wording import inert
from specconform._evidence.folder import RunFolder
from specconform._evidence.run import LIVE, REGRESSION
from specconform._evidence.verdict import Result
from specconform._matrix.codes import never_excused
from specconform._runner.results import judged_again, versions_of
from specconform._verdict import known_issues
from specconform._verdict.decision import worst_first
from specconform.checks._shared.comparison import by_test, name_of, recorded_matrix
from specconform.checks._shared.spec import all_checks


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
            unfinished = result.check != LIVE and all_checks()[result.check].indispensable and "fault" in result.metrics
            if result.check in (LIVE, REGRESSION) or finding.code in never_excused() or unfinished or case is None:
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
    for name, check in all_checks().items():
        if own := [result for result in results if result.check == name]:
            yield from (f"{name}.{line}" for line in check.report.suggest(own))
