"""One run, from its options to its verdict."""

import contextlib
import importlib.metadata
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from specconform._base.errors import InputError, SpecconformError, nearest
from specconform._base.folders import Progress
from specconform._checks.verdict import decide, settle_known_issues
from specconform._evidence.run import LIVE, Manifest, Selected
from specconform._evidence.verdict import Result, Selection, Verdict
from specconform._launch import machine
from specconform._matrix.limits import CHECK_NAMES
from specconform._matrix.matrix import Matrix
from specconform._probes import PROBES
from specconform._probes.supply import Supply
from specconform._report import markdown
from specconform._report.whole import WholeRun
from specconform._runner import earlier, plan
from specconform._runner.approved import Approved
from specconform._runner.folder import RunFolder
from specconform._runner.validation import validate


@dataclass(frozen=True)
class Options:
    here: Path
    matrix: str | None = None
    out: Path | None = None
    earlier: Path | None = None  # the stored run that this one starts from
    replay: bool = False  # judge it again; otherwise finish it
    against: Path | None = None
    shard: str | None = None
    device: str = "cpu"  # picks the bundled matrix
    keyword: str = ""
    marker: str = ""


def load_matrix(options: Options) -> Matrix:
    matrix = _matrix(options)
    if options.shard is not None and options.shard not in (groups := plan.groups(matrix)):
        raise matrix.source.error(f"there is no shard {options.shard!r}; {nearest(options.shard, groups)}")
    return matrix


def _matrix(options: Options) -> Matrix:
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


def open_folder(options: Options) -> tuple[RunFolder, RunFolder | None]:
    """Claims the run folder and makes its verdict `error`. Also returns where its old verdict went."""
    in_place = None if options.replay else options.earlier
    if in_place and not options.out:
        RunFolder(in_place).manifest()  # a mistyped folder is not to be written to
    path = options.out or in_place or _new_folder(options.here / "reports")
    if path == options.against:
        raise InputError(f"{path}: is the approved run, which this one would replace; give --out another folder")
    folder = RunFolder(path, plan.redactor_for(None))
    folder.claim()
    moved = folder.set_aside(keep_evidence=path == options.earlier)
    folder.write_verdict(Verdict(verdict="error", summary="the run has not finished", finished=False))
    return folder, moved


def refuse(folder: RunFolder, error: SpecconformError) -> None:
    folder.write_verdict(Verdict(verdict="error", summary=str(error), finished=False))
    folder.release()


class Run:
    """Owns the run folder. Its verdict is `error` before anything else is read, so no old pass can stand for it."""

    def __init__(self, options: Options, progress: Progress) -> None:
        self._options, self._started = options, time.monotonic()
        stored = RunFolder(options.earlier) if options.earlier else None
        self.folder, moved = open_folder(options)
        self._live: list[Result] = []
        try:
            self.matrix = load_matrix(options)
            self.approved = Approved(options.against) if options.against else None
            if self.approved:
                self.approved.verify()
            self.supply = Supply(self.matrix, progress)
            for name, workload in () if options.replay else self.matrix.workloads.items():
                if workload.path:
                    self.supply.pool(name)
            self.folder.redactor = plan.redactor_for(self.matrix)
            if stored:
                self._take_over(stored)
            if stored and options.replay and not options.keyword:
                self._live = _live_results(stored, moved if stored.path == self.folder.path else stored)
            self._boots_before = self.folder.boots()
        except SpecconformError as error:
            refuse(self.folder, error)
            raise
        self.manifest = self._manifest(stored)
        self.folder.write_manifest(self.manifest)

    def _take_over(self, stored: RunFolder) -> None:
        if not self._options.replay:
            earlier.require_same_machine(stored, self.matrix, machine.describe())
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
            here = {} if self._options.replay else {"hardware": machine.describe()}
            return stored.manifest().model_copy(update=matrix | here)
        return Manifest(
            specconform=importlib.metadata.version("specconform"),
            started=datetime.now(UTC).isoformat(timespec="seconds"),
            matrix_path=str(self.matrix.source.path),
            matrix=self.matrix.tables(),
            hardware=machine.describe(),
        )

    def finish(self, results: Sequence[Result], tests: Sequence[Selected], trouble: str | None) -> WholeRun:
        """`trouble` says why the run may not pass, whatever its results."""
        order = {name: index for index, name in enumerate([*self.matrix.cases, *CHECK_NAMES])}
        chosen = {test.case for test in tests}
        live = [result for result in self._live if result.case in chosen]
        results = settle_known_issues([*results, *live, *_not_run(tests, results)])
        results.sort(key=lambda result: (order.get(result.case, len(order)), order.get(result.check, len(order))))
        cases = tuple(case for case in self.matrix.cases if case in chosen)
        checks = tuple(dict.fromkeys(result.check for result in results))
        decision, summary = decide(results, cases)
        if not cases and self._options.marker:
            summary += (
                f": -m {self._options.marker!r} was given, and the matrix has device = {self.matrix.file.device!r}"
            )
        if trouble and decision != "fail":
            decision, summary = "error", trouble
        options = self._options
        verdict = Verdict(
            verdict=decision,
            summary=summary,
            boots=self.folder.boots() - self._boots_before,
            finished=trouble is None,
            replayed=options.replay,
            selection=Selection(
                cases=cases,
                checks=checks,
                keyword=options.keyword,
                marker=options.marker,
                shard=options.shard,
                partial=bool(options.keyword) or not _is_whole(self.matrix, set(tests)),
            ),
            results=tuple(results),
        )
        if not self._options.replay:
            seconds = (self.manifest.seconds or 0) + time.monotonic() - self._started
            self.manifest = self.manifest.model_copy(update={"seconds": round(seconds, 2)})
            self.folder.write_manifest(self.manifest)
        whole = WholeRun(self.matrix, self.manifest, verdict, self.folder.servers())
        self.folder.write_verdict(verdict, markdown.render(whole))
        self.folder.release()
        return whole


def _is_whole(matrix: Matrix, tests: set[Selected]) -> bool:
    """Whether these are all the tests of every check that is on."""
    return all(
        Selected(case=case.id, check=check) in tests
        or all(
            Selected(case=case.id, check=check, workload=name, concurrency=concurrency) in tests
            for name, workload in matrix.workloads_of(case, check).items()
            for concurrency in workload.concurrency
        )
        for case in matrix.cases.values()
        for check in PROBES
        if case.checks.of(check).level != "off"
    )


def _live_results(stored: RunFolder, judged: RunFolder | None) -> list[Result]:
    """A user's own tests leave no evidence to judge again, so a replay keeps the results that they had."""
    verdict = judged.verdict() if judged else None
    results = [result for result in (verdict.results if verdict else ()) if result.check == LIVE]
    return results + _not_run([test for test in stored.selection() if test.check == LIVE], results)


def _not_run(tests: Sequence[Selected], results: Sequence[Result]) -> list[Result]:
    judged = {result.test for result in results}
    return [
        Result(**test.model_dump(), verdict="error", level="gate", summary="the run ended before this test")
        for test in tests
        if test not in judged
    ]


def _new_folder(reports: Path) -> Path:
    path = reports / f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{os.getpid()}"
    with contextlib.suppress(OSError):  # a convenience; `claim` reports a folder that cannot be written
        reports.mkdir(parents=True, exist_ok=True)
        link = path.with_suffix(".link")
        link.symlink_to(path.name)
        link.replace(reports / "latest")
    return path
