"""The approved run that a new one is compared with."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from specconform._base.errors import InputError
from specconform._checks.regression import OtherCases
from specconform._checks.regression.measures import NEED_EVIDENCE
from specconform._checks.regression.side import REGRESSION, Side, by_test
from specconform._evidence.cross_scores import ApprovedOutputs
from specconform._evidence.run import LIVE, Recording
from specconform._evidence.verdict import Result
from specconform._matrix.matrix import Case, Matrix
from specconform._probes import PROBES
from specconform._runner.earlier import recorded_matrix
from specconform._runner.folder import RunFolder
from specconform._runner.results import judged_again


class Sides:
    """Reads cases from a run folder. Both runs are read this way, so that both have their secrets masked."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._manifest = folder.manifest()
        self.matrix = recorded_matrix(self._manifest)

    def of(self, case_id: str, results: Iterable[Result]) -> Side:
        own, server = by_test(result for result in results if result.case == case_id), self._folder.server(case_id)
        checks = {test.check for test in own}.intersection(NEED_EVIDENCE)
        scored = self._folder.recording(server.baseline, REGRESSION, ApprovedOutputs) if server.baseline else None
        return Side(
            run_id=self._manifest.started,
            matrix=self.matrix,
            case=self.matrix.cases[case_id],
            server=server,
            hardware=server.hardware or self._manifest.hardware,
            results=own,
            arms={check: self._folder.arms(case_id, PROBES[check]) for check in checks},
            approved_outputs=scored or Recording(),
        )


class Approved:
    def __init__(self, path: Path) -> None:
        self._path, self._folder = path, RunFolder(path)
        self._sides = Sides(self._folder)
        verdict = self._folder.verdict()
        if verdict is None or not verdict.finished:
            raise InputError(f"{path}: that run did not finish, so nothing can be compared with it; resume it first")
        self._stored, self._judged = verdict.results, dict[str, list[Result]]()
        measured = {
            test.case
            for test, result in by_test(self._stored).items()
            if result.figures or result.verdict in ("pass", "fail")
        }
        self._cases = {case.id: case for case in self._sides.matrix.cases.values() if case.id in measured}
        if not self._cases:
            raise InputError(f"{path}: that run has no result to compare with: {verdict.summary}")

    def other_cases(self, case_id: str) -> OtherCases | None:
        if case_id in self._cases:
            return None
        sides = list(filter(None, map(self.side, self._cases)))
        results = [result for side in sides for result in side.results.values()]
        return OtherCases(sides[0].run_id, results, planned=case_id in self._sides.matrix.cases)

    def side(self, case_id: str) -> Side | None:
        if case_id not in self._cases:
            return None
        stored = [result for result in self._stored if result.case == case_id]
        if case_id not in self._judged:
            self._judged[case_id] = list(judged_again(self._sides.matrix, self._folder, stored))
        results = [*self._judged[case_id], *(result for result in stored if result.check in (LIVE, REGRESSION))]
        red = tuple(dict.fromkeys(result.check for result in results if result.blocks))
        return replace(self._sides.of(case_id, results), red=red)

    def gone_from(self, matrix: Matrix) -> dict[str, Case]:
        """Its cases that the matrix lacks, under the limits that the matrix has for every case."""
        gone = (case for case in self._cases.values() if case.id not in matrix.cases)
        return {case.id: replace(case, checks=matrix.file.checks) for case in gone}

    def verify(self) -> None:
        """Read all that a comparison will, so that damage shows before the first boot."""
        for side in filter(None, map(self.side, self._cases)):
            for test, result in side.results.items():
                if result.verdict == "pass" and test.check in side.arms.keys() - {"stopping"}:
                    arms = side.arms[test.check]
                    if arms.speculative.evidence is None or (test.check == "speedup" and not arms.baseline.evidence):
                        raise InputError(
                            f"{self._path}: lacks the {test.check} evidence of {test.case}; copy all of it"
                        )
