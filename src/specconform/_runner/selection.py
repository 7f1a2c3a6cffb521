"""What a set of selected tests leaves out of a matrix."""

from collections.abc import Iterable, Iterator

from specconform._evidence.run import Selected
from specconform._matrix.matrix import Case, Matrix
from specconform._probes import PROBES


def left_out(matrix: Matrix, cases: Iterable[Case], tests: Iterable[Selected]) -> Iterator[Selected]:
    """The tests that these cases lack. A check that is on and has no test at all counts as one."""
    tests = set(tests)
    for case in cases:
        for check in PROBES:
            whole = Selected(case=case.id, check=check)
            if case.checks.of(check).level == "off" or whole in tests:
                continue
            loads = [
                Selected(case=case.id, check=check, workload=name, concurrency=concurrency)
                for name, workload in matrix.workloads_of(case, check).items()
                for concurrency in workload.concurrency
            ]
            lacking = [test for test in loads if test not in tests]
            yield from [whole] if lacking == loads else lacking


def is_whole(matrix: Matrix, tests: Iterable[Selected]) -> bool:
    return next(left_out(matrix, matrix.cases.values(), tests), None) is None
