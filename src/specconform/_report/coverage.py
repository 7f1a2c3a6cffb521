"""What a run says nothing about."""

from collections.abc import Iterator

from specconform._base.wording import listed, plural
from specconform._evidence.run import LIVE
from specconform._evidence.verdict import Result
from specconform._matrix.matrix import Case, Matrix
from specconform._report import names
from specconform.checks._shared.reporting import FinishedRun, load_text
from specconform.checks._shared.spec import all_checks, recorded_checks

_LEFT_OUT = "left out: "  # a judge ends its summary with this, and the parts of its check that could not run
_UNTESTED = " not tested"
_ON_REQUEST, _OFF, _UNSELECTED = "run only on request", "off in the matrix", "not selected"


def gaps(run: FinishedRun) -> Iterator[str]:
    results: dict[str, list[Result]] = {}
    for result in run.verdict.results:
        results.setdefault(result.case, []).append(result)
    cases = [case for case in run.matrix.cases.values() if case.id in results]
    if absent := [case_id for case_id in run.matrix.cases if case_id not in results]:
        yield f"{plural(len(absent), 'case')} not run: {listed(absent)}"
    reach: dict[str, list[str]] = {}
    for case in cases:
        for gap in (*_unrun(run.matrix, case, results[case.id]), *_unjudged(results[case.id])):
            reach.setdefault(gap, []).append(case.id)
    if run.verdict.selection.partial and not absent and not any(gap.startswith(_UNSELECTED) for gap in reach):
        keyword = run.verdict.selection.keyword
        yield f"whatever -k {keyword!r} left out" if keyword else f"{_UNSELECTED}: comparisons, or tests of your own"
    for gap, where in sorted(reach.items(), key=lambda entry: entry[0].startswith((_OFF, _ON_REQUEST))):
        yield gap + f" (in {names.cases_text(where)})" * (len(where) < len(cases))


def _unrun(matrix: Matrix, case: Case, results: list[Result]) -> Iterator[str]:
    lacking: dict[str, list[str]] = {_UNSELECTED: [], _OFF: [], _ON_REQUEST: []}
    for check in recorded_checks():
        loads = {result.test.load for result in results if result.check == check}
        if case.checks.of(check).level == "off":
            lacking[_ON_REQUEST if case.checks.unasked(check) else _OFF].append(check)
        elif not loads:
            lacking[_UNSELECTED].append(check)
        elif all_checks()[check].per_workload and ("", 1) not in loads:
            due = ((name, at) for name, each in matrix.workloads_of(case, check).items() for at in each.concurrency)
            if others := [load_text(*load) for load in due if load not in loads]:
                lacking[_UNSELECTED].append(f"{check} on {listed(others)}")
    return (f"{why}: {', '.join(checks)}" for why, checks in lacking.items() if checks)


def _unjudged(results: list[Result]) -> Iterator[str]:
    where: dict[str, list[Result]] = {}
    for result in (each for each in results if each.level != "off" and each.check != LIVE):
        if result.verdict in ("pass", "unsupported") and _LEFT_OUT in result.summary:
            whys = result.summary.partition(_LEFT_OUT)[2].split("; ")
        elif result.verdict == "pass" and _UNTESTED in result.summary:
            whys = [part for part in result.summary.split("; ") if _UNTESTED in part]
        elif result.verdict in ("skipped", "unsupported"):
            whys = [result.summary.partition(": ")[0] if result.metrics else result.summary]
        else:
            continue
        for why in whys:
            where.setdefault(why, []).append(result)
    subjects = names.grouped((_subject(own), why) for why, own in where.items())
    return (f"{subject}: {'; '.join(whys)}" for subject, whys in subjects.items())


def _subject(results: list[Result]) -> str:
    loads = [names.workload_of(result) for result in results if result.workload]
    return " and ".join(dict.fromkeys(result.check for result in results)) + f" on {listed(loads)}" * bool(loads)
