"""The approved run that a new one is compared with."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from specconform._base.errors import InputError
from specconform._checks.regression.measures import NEED_EVIDENCE
from specconform._checks.regression.side import Side, by_test
from specconform._evidence.verdict import Result
from specconform._matrix.matrix import Case, Matrix
from specconform._probes import PROBES
from specconform._runner.earlier import recorded_matrix
from specconform._runner.folder import RunFolder


class Sides:
    """Reads cases from a run folder. Both runs are read this way, so that both have their secrets masked."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._manifest = folder.manifest()
        self.matrix = recorded_matrix(self._manifest)

    def of(self, case_id: str, results: Iterable[Result]) -> Side:
        own, server = by_test(result for result in results if result.case == case_id), self._folder.server(case_id)
        checks = {test.check for test in own}.intersection(NEED_EVIDENCE)
        return Side(
            run_id=self._manifest.started,
            matrix=self.matrix,
            case=self.matrix.cases[case_id],
            server=server,
            hardware=server.hardware or self._manifest.hardware,
            results=own,
            arms={check: self._folder.arms(case_id, PROBES[check]) for check in checks},
        )


class Approved:
    def __init__(self, path: Path) -> None:
        self._path, folder = path, RunFolder(path)
        self._sides = Sides(folder)
        verdict = folder.verdict()
        if verdict is None or not verdict.finished:
            raise InputError(f"{path}: that run did not finish, so nothing can be compared with it; resume it first")
        self._results = verdict.results
        judged = {test.case for test, result in by_test(self._results).items() if result.verdict in ("pass", "fail")}
        self._cases = {case.id: case for case in self._sides.matrix.cases.values() if case.id in judged}
        if not self._cases:
            raise InputError(f"{path}: that run has no result to compare with: {verdict.summary}")

    def side(self, case_id: str) -> Side | None:
        return self._sides.of(case_id, self._results) if case_id in self._cases else None

    def gone_from(self, matrix: Matrix) -> dict[str, Case]:
        """Its cases that the matrix lacks, under the limits that the matrix has for every case."""
        gone = (case for case in self._cases.values() if case.id not in matrix.cases)
        return {case.id: replace(case, checks=matrix.file.checks) for case in gone}

    def verify(self) -> None:
        """Read all that a comparison will, so that damage shows before the first boot."""
        for side in filter(None, map(self.side, self._cases)):
            for test, result in side.results.items():
                if result.verdict == "pass" and test.check in side.arms:
                    arms = side.arms[test.check]
                    if arms.speculative.evidence is None or (test.check == "speedup" and not arms.baseline.evidence):
                        raise InputError(
                            f"{self._path}: lacks the {test.check} evidence of {test.case}; copy all of it"
                        )
