"""One run, from its options to its verdict."""

import contextlib
import importlib.metadata
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import psutil

from specconform._base.errors import SpecconformError
from specconform._base.folders import Progress
from specconform._checks.verdict import decide, settle_known_issues
from specconform._evidence.run import Manifest, Selected
from specconform._evidence.verdict import Result, Selection, Verdict
from specconform._launch import machine
from specconform._matrix.limits import CHECK_NAMES
from specconform._matrix.matrix import Matrix
from specconform._probes.supply import Supply
from specconform._runner import earlier, plan
from specconform._runner.folder import RunFolder
from specconform._runner.validation import validate


@dataclass(frozen=True)
class Options:
    here: Path
    matrix: str | None = None
    out: Path | None = None
    earlier: Path | None = None  # the stored run that this one starts from
    replay: bool = False  # judge it again; otherwise finish it
    device: str = "cpu"  # picks the bundled matrix
    keyword: str = ""
    marker: str = ""


def load_matrix(options: Options) -> Matrix:
    manifest = RunFolder(options.earlier).manifest() if options.earlier else None
    given = manifest.matrix_path if manifest and options.matrix is None else options.matrix
    path = plan.find_matrix(given, options.here, options.device)
    if manifest and options.replay:
        if options.matrix is None:
            return earlier.recorded_matrix(manifest)
        matrix = Matrix.load(path, unexpanded=earlier.RECORDED_TABLES)
        earlier.require_same_traffic(matrix, manifest, "replay")
        return earlier.with_limits_of(matrix, manifest)
    matrix = Matrix.load(path)
    validate(matrix)
    if manifest:
        earlier.require_same_traffic(matrix, manifest, "resume")
    return matrix


class Run:
    """Owns the run folder. Its verdict is `error` before anything else is read, so no old pass can stand for it."""

    def __init__(self, options: Options, progress: Progress) -> None:
        self._options = options
        stored = RunFolder(options.earlier) if options.earlier else None
        if stored and not options.replay and not options.out:
            stored.manifest()  # a mistyped folder is not to be written to
        path = options.out or (stored.path if stored and not options.replay else _new_folder(options.here / "reports"))
        self.folder = RunFolder(path, plan.redactor_for(None))
        self.folder.claim()
        self.folder.set_aside(keep_evidence=path == options.earlier)
        self.folder.write_verdict(Verdict(verdict="error", summary="the run has not finished"))
        try:
            self.matrix = load_matrix(options)
            self.supply = Supply(self.matrix, progress)
            for name, workload in () if options.replay else self.matrix.workloads.items():
                if workload.path:
                    self.supply.pool(name)
            self.folder.redactor = plan.redactor_for(self.matrix)
            if stored:
                self._take_over(stored)
            self._boots_before = self.folder.boots()
        except SpecconformError as error:
            self.folder.write_verdict(Verdict(verdict="error", summary=str(error)))
            self.folder.release()
            raise
        self.manifest = self._manifest(stored)
        self.folder.write_manifest(self.manifest)

    def _take_over(self, stored: RunFolder) -> None:
        if stored.path != self.folder.path:
            self.folder.copy_evidence_from(stored)
        now, then = self.matrix.file, earlier.recorded_matrix(stored.manifest()).file
        # A probe that one of our own limits ended deserves another try under a new one.
        if not self._options.replay and now.timeouts != then.timeouts:
            self.folder.forget_faults("boot", "stall")
        if not self._options.replay and now.watchdog != then.watchdog:
            self.folder.forget_faults("watchdog")

    def _manifest(self, stored: RunFolder | None) -> Manifest:
        matrix = {"matrix_path": str(self.matrix.source.path), "matrix": self.matrix.tables()}
        if stored:
            return stored.manifest().model_copy(update=matrix)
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
            replayed=self._options.replay,
            selection=Selection(
                cases=cases, checks=checks, keyword=self._options.keyword, marker=self._options.marker, partial=partial
            ),
            results=tuple(results),
        )
        if not self._options.replay:
            seconds = (self.manifest.seconds or 0) + time.time() - psutil.Process().create_time()
            self.manifest = self.manifest.model_copy(update={"seconds": round(seconds, 2)})
            self.folder.write_manifest(self.manifest)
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
