"""The approved run that a new one is compared with."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from specconform._base.errors import InputError
from specconform._evidence.folder import RunFolder
from specconform._evidence.run import LIVE, REGRESSION, Recording
from specconform._evidence.scores import ApprovedOutputs
from specconform._evidence.verdict import Result
from specconform._matrix.matrix import Case, Matrix
from specconform._runner.results import judged_again
from specconform._runner.selection import require_installed_checks
from specconform.checks._shared.comparison import CaseInRun, by_test, recorded_matrix
from specconform.checks._shared.spec import all_checks
from specconform.checks.regression.judge import OtherCases


class RunReader:
    """Reads cases from a run folder. Both runs are read this way, so that both have their secrets masked."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._manifest = folder.manifest()
        self.matrix, self.run_id = recorded_matrix(self._manifest), self._manifest.started

    def of(self, case_id: str, results: Iterable[Result]) -> CaseInRun:
        own, server = by_test(result for result in results if result.case == case_id), self._folder.server(case_id)
        checks = (all_checks()[name] for name in {test.check for test in own})
        scored = self._folder.recording(server.baseline, REGRESSION, ApprovedOutputs) if server.baseline else None
        return CaseInRun(
            run_id=self.run_id,
            matrix=self.matrix,
            case=self.matrix.cases[case_id],
            server=server,
            hardware=server.hardware or self._manifest.hardware,
            results=own,
            arms={each.name: each.arms(self._folder, case_id) for each in checks if each.compared_arms is not None},
            approved_outputs=scored or Recording(),
        )


class Approved:
    def __init__(self, path: Path) -> None:
        self._path, self._folder = path, RunFolder(path)
        require_installed_checks(self._folder)
        self._reader = RunReader(self._folder)
        verdict = self._folder.verdict()
        if verdict is None or not verdict.finished:
            raise InputError(f"{path}: that run did not finish, so nothing can be compared with it; resume it first")
        self._stored, self._judged = verdict.results, dict[str, list[Result]]()
        results = by_test(self._stored).values()
        measured = {result.case for result in results if result.metrics or result.verdict in ("pass", "fail")}
        self._cases = {case.id: case for case in self._reader.matrix.cases.values() if case.id in measured}
        if not self._cases:
            raise InputError(f"{path}: that run has no result to compare with: {verdict.summary}")

    def other_cases(self, case_id: str) -> OtherCases | None:
        if case_id in self._cases:
            return None
        results = [result for other in self._cases for result in self._results(other)]
        return OtherCases(self._reader.run_id, results, planned=case_id in self._reader.matrix.cases)

    def _results(self, case_id: str) -> list[Result]:
        """Only results are kept from one case to the next, since a case's evidence takes tens of megabytes."""
        if case_id not in self._judged:
            stored = [result for result in self._stored if result.case == case_id]
            self._judged[case_id] = list(judged_again(self._reader.matrix, self._folder, stored))
        return self._judged[case_id]

    def side(self, case_id: str) -> CaseInRun | None:
        if case_id not in self._cases:
            return None
        kept = (result for result in self._stored if result.case == case_id and result.check in (LIVE, REGRESSION))
        results = [*self._results(case_id), *kept]
        red = tuple(dict.fromkeys(result.check for result in results if result.blocks))
        return replace(self._reader.of(case_id, results), red=red)

    def gone_from(self, matrix: Matrix) -> dict[str, Case]:
        """Its cases that the matrix lacks, under the limits that the matrix has for every case."""
        gone = (case for case in self._cases.values() if case.id not in matrix.cases)
        return {case.id: replace(case, checks=matrix.file.checks) for case in gone}

    def verify(self) -> None:
        """Read all that a comparison will, so that damage shows before the first boot."""
        for side in filter(None, map(self.side, self._cases)):
            for test, result in side.results.items():
                needed = all_checks()[test.check].compared_arms if result.verdict == "pass" else None
                if any(getattr(side.arms[test.check], arm).evidence is None for arm in needed or ()):
                    raise InputError(f"{self._path}: lacks the {test.check} evidence of {test.case}; copy all of it")
