"""The tests of a matrix, what a selection leaves out, and what the selected ones need."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

from specconform._base.errors import InputError
from specconform._evidence.folder import RunFolder
from specconform._evidence.run import LIVE, Selected
from specconform._matrix.matrix import Case, Matrix
from specconform._probing.job import Job, PairedFunction
from specconform._probing.sampler import PromptSampler
from specconform._runner import capacity
from specconform.checks._shared.spec import all_checks, recorded_checks


def tests_of(matrix: Matrix, case: Case, check: str) -> list[Selected]:
    if case.checks.unasked(check):
        return []
    if not all_checks()[check].per_workload:
        return [Selected(case=case.id, check=check)]
    return [
        Selected(case=case.id, check=check, workload=name, concurrency=concurrency)
        for name, workload in matrix.workloads_of(case, check).items()
        for concurrency in workload.concurrency
    ]


def left_out(matrix: Matrix, cases: Iterable[Case], tests: Iterable[Selected]) -> Iterator[Selected]:
    """The tests that these cases lack. A check that is on and has no test at all counts as one."""
    tests = set(tests)
    for case, check in itertools.product(cases, recorded_checks()):
        whole = Selected(case=case.id, check=check)
        if case.checks.of(check).level != "off" and whole not in tests:
            own = tests_of(matrix, case, check)
            lacking = [test for test in own if test not in tests]
            yield from [whole] if lacking == own else lacking


def is_whole(matrix: Matrix, tests: Iterable[Selected]) -> bool:
    return next(left_out(matrix, matrix.cases.values(), tests), None) is None


def require_installed_checks(stored: RunFolder) -> None:
    """Without its package, an added check and its failures would drop out of the verdict."""
    for check in (test.check for test in stored.selection() if test.check not in (LIVE, *all_checks())):
        raise InputError(f"{stored.path}: that run has the check {check}; install the package that adds it")


def jobs_for(
    matrix: Matrix, sampler: PromptSampler, tests: Iterable[Selected], paired: Mapping[str, Sequence[PairedFunction]]
) -> dict[str, Job]:
    """By case. A rival or a reference is probed too, even if none of its own tests is selected."""
    by_case: dict[str, list[Selected]] = {}
    others: list[Selected] = []
    for test in (test for test in tests if not capacity.why_skipped(matrix, test)):
        by_case.setdefault(test.case, []).append(test)
        case, check = matrix.cases[test.case], all_checks().get(test.check)
        if check and (other := check.rival(matrix, case) or check.reference(matrix, case)):
            others.append(test.model_copy(update={"case": other.id}))
    for test in others:
        by_case.setdefault(test.case, []).append(test)
    jobs = {}
    for case in (case for case in matrix.cases.values() if case.id in by_case):
        own = list(dict.fromkeys(by_case[case.id]))
        checks = frozenset(test.check for test in own) - {LIVE}
        jobs[case.id] = Job(case, matrix.sizes, sampler, own, checks, paired.get(case.id, ()))
    return jobs
