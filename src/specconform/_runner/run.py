"""One run, from its options to its verdict."""

import contextlib
import importlib.metadata
import os
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from specconform._base.errors import InputError, SpecconformError
from specconform._base.folders import Progress
from specconform._checks.verdict import decide, settle_known_issues
from specconform._evidence.run import Manifest, Selected
from specconform._evidence.verdict import Result, Selection, Verdict
from specconform._launch import machine
from specconform._matrix.limits import CHECK_NAMES
from specconform._matrix.matrix import Matrix
from specconform._probes.supply import Supply
from specconform._runner import plan
from specconform._runner.folder import RunFolder

# These judge or guard a run, and do not change what its servers are or what they are asked.
_FREE_ON_RESUME = ("checks", "cases", "known_issues", "timeouts", "watchdog")


@dataclass(frozen=True)
class Options:
    here: Path
    matrix: str | None = None
    out: str | None = None
    replay: str | None = None
    resume: str | None = None
    device: str = "cpu"  # picks the bundled matrix
    keyword: str = ""
    marker: str = ""

    @property
    def earlier(self) -> RunFolder | None:
        """The stored run that this one starts from."""
        given = self.replay or self.resume
        return RunFolder((self.here / Path(given).expanduser()).resolve()) if given else None


def load_matrix(options: Options) -> Matrix:
    if options.replay and options.resume:
        raise InputError("give either a run to replay or a run to resume, not both")
    manifest = options.earlier.manifest() if options.earlier else None
    if options.replay and manifest and options.matrix is None:
        return Matrix.restore(Path(manifest.matrix_path), manifest.matrix)
    given = manifest.matrix_path if manifest and options.matrix is None else options.matrix
    matrix = Matrix.load(plan.find_matrix(given, options.here, options.device), expand_variables=not options.replay)
    if not options.replay:
        plan.validate(matrix)
    if options.resume and manifest:
        tables = plan.redactor_for(matrix).data(matrix.tables())
        for key in sorted({*tables, *manifest.matrix} - {*_FREE_ON_RESUME}):
            if tables.get(key) != manifest.matrix.get(key):
                raise matrix.source.error(f"cannot resume {options.resume}: this has changed since it ran", key)
    return matrix


class Run:
    """Owns the run folder. From the first moment that it holds anything, its verdict is `error`."""

    def __init__(self, options: Options, progress: Progress) -> None:
        self._options = options
        earlier = options.earlier
        if earlier:
            earlier.manifest()
        named = (options.here / Path(options.out).expanduser()).resolve() if options.out else None
        path = named or (earlier.path if earlier and options.resume else None)
        # A folder that the caller named loses its old verdict even if the matrix turns out to be bad.
        folder = self._open(path, earlier) if path else None
        try:
            self.matrix = load_matrix(options)
            self.supply = Supply(self.matrix, progress)
            for name, workload in () if options.replay else self.matrix.workloads.items():
                if workload.path:
                    self.supply.pool(name)
        except SpecconformError as error:
            if folder:
                folder.write_verdict(Verdict(verdict="error", summary=str(error)))
                folder.release()
            raise
        self.folder = folder or self._open(_new_folder(options.here / "reports"), earlier)
        self.folder.redactor = plan.redactor_for(self.matrix)
        self._boots_before = self.folder.boots()
        self.manifest = self._manifest(earlier)
        self.folder.write_manifest(self.manifest)

    def _open(self, path: Path, earlier: RunFolder | None) -> RunFolder:
        folder = RunFolder(path, plan.redactor_for(None))
        folder.claim()
        in_place = earlier is not None and earlier.path == path
        folder.set_aside(keep_evidence=in_place)
        folder.write_verdict(Verdict(verdict="error", summary="the run has not finished"))
        if earlier and not in_place:
            folder.copy_evidence_from(earlier)
        return folder

    def _manifest(self, earlier: RunFolder | None) -> Manifest:
        matrix = {"matrix_path": str(self.matrix.source.path), "matrix": self.matrix.tables()}
        if earlier:
            return earlier.manifest().model_copy(update=matrix)
        return Manifest(
            specconform=importlib.metadata.version("specconform"),
            started=datetime.now(UTC).isoformat(timespec="seconds"),
            matrix_path=str(self.matrix.source.path),
            matrix=self.matrix.tables(),
            hardware=machine.describe(),
        )

    def finish(self, results: Sequence[Result], tests: Sequence[Selected], trouble: str | None) -> Verdict:
        """`trouble` says why the run may not pass, whatever its results."""
        order = {name: index for index, name in enumerate([*self.matrix.cases, *CHECK_NAMES])}
        results = settle_known_issues([*results, *_not_run(tests, results)])
        results.sort(key=lambda result: (order.get(result.case, 0), order.get(result.check, len(order))))
        cases = tuple(case for case in self.matrix.cases if any(test.case == case for test in tests))
        checks = tuple(dict.fromkeys(result.check for result in results))
        decision, summary = decide(results, cases)
        if not cases and self._options.marker:
            summary += (
                f": -m {self._options.marker!r} was given, and the matrix has device = {self.matrix.file.device!r}"
            )
        if trouble and decision != "fail":
            decision, summary = "error", trouble
        partial = (
            len(cases) < len(self.matrix.cases) or not set(CHECK_NAMES) <= set(checks) or bool(self._options.keyword)
        )
        verdict = Verdict(
            verdict=decision,
            summary=summary,
            boots=self.folder.boots() - self._boots_before,
            replayed=bool(self._options.replay),
            selection=Selection(
                cases=cases, checks=checks, keyword=self._options.keyword, marker=self._options.marker, partial=partial
            ),
            results=tuple(results),
        )
        self.folder.write_verdict(verdict)
        self.folder.release()
        return verdict


def _not_run(tests: Sequence[Selected], results: Sequence[Result]) -> list[Result]:
    judged = {
        (result.case, result.check, result.workload, result.workload and result.concurrency) for result in results
    }
    return [
        Result(**test.model_dump(), verdict="error", level="gate", summary="the run ended before this test")
        for test in tests
        if (test.case, test.check, test.workload, test.concurrency) not in judged
    ]


def _new_folder(reports: Path) -> Path:
    path = reports / f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{os.getpid()}"
    with contextlib.suppress(OSError):  # a convenience; `claim` reports a folder that cannot be written
        reports.mkdir(parents=True, exist_ok=True)
        link = path.with_suffix(".link")
        link.symlink_to(path.name)
        link.replace(reports / "latest")
    return path
