"""One run, from its options to its verdict."""

import contextlib
import importlib.metadata
import os
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from specconform._base.errors import InputError, SpecconformError
from specconform._base.progress import ProgressLog
from specconform._base.wording import listed
from specconform._evidence.folder import RunFolder
from specconform._evidence.run import LIVE, REGRESSION, Invocation, Manifest, Selected
from specconform._evidence.verdict import Result, Selection, Verdict
from specconform._matrix.checks import installed_checks
from specconform._probing.sampler import PromptSampler
from specconform._report import markdown, overview
from specconform._report.names import prompt_sets
from specconform._runner import bug_reports, earlier, plan, repeat, replay, versions
from specconform._runner.approved import Approved
from specconform._runner.context import RunContext
from specconform._runner.options import Options, load_matrix, recalled
from specconform._runner.replay import TEST_NAME
from specconform._runner.selection import is_whole
from specconform._verdict.decision import decide, settle_known_issues
from specconform.checks._shared.comparison import recorded_matrix
from specconform.checks._shared.reporting import FinishedRun
from specconform.launchers import machine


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
    if moved and (reports := path / bug_reports.FOLDER).exists():
        reports.rename(moved.path / reports.name)
    folder.write_verdict(Verdict(verdict="error", summary="the run has not finished", finished=False))
    return folder, moved


def refuse(folder: RunFolder, error: SpecconformError) -> None:
    folder.write_verdict(Verdict(verdict="error", summary=str(error), finished=False))
    folder.release()


def withdraw_verdict(options: Options) -> Path | None:
    """For a command that judged nothing. Returns where the old verdict went, unless it may stay."""
    assert options.out
    with contextlib.suppress(InputError):
        if (verdict := RunFolder(options.out).verdict()) and not verdict.finished:
            return None
        options = recalled(options)
    try:
        folder, moved = open_folder(options)
        refuse(folder, InputError("the last command that was given this folder judged nothing"))
    except (InputError, OSError):  # it is the approved run, or another run has it now
        return None
    return moved.path if moved else None


class Run:
    """Owns the run folder. Its verdict is `error` before anything else is read, so no old pass can stand for it."""

    def __init__(self, options: Options, progress: ProgressLog) -> None:
        try:
            options = recalled(options)  # first, since the run folder may not be the approved run that it names
        except SpecconformError as error:
            refuse(open_folder(options)[0], error)
            raise
        self.options = options
        self._started = time.monotonic()
        stored = RunFolder(options.earlier) if options.earlier else None
        self.folder, moved = open_folder(options)
        self._kept: list[Result] = []
        self._kept_trouble: str | None = None
        try:
            self.matrix = load_matrix(options)
            self.approved = Approved(options.against) if options.against else None
            if self.approved:
                self.approved.verify()
            sampler = PromptSampler(self.matrix, progress)
            for name, workload in () if options.replay else self.matrix.workloads.items():
                if workload.path:
                    sampler.pool(name)
            self.folder.redactor = plan.redactor_for(self.matrix)
            if stored:
                self._take_over(stored)
            if stored and options.replay and not options.keyword:
                self._keep_results(stored, moved if stored.path == self.folder.path else stored)
            self._boots_before, self._work_before = self.folder.boots(), self._work()
        except SpecconformError as error:
            refuse(self.folder, error)
            raise
        self.context = RunContext(self.matrix, self.folder, sampler, progress, self.approved)
        self._stored_invocation = stored.manifest().invocation if stored else None
        self.manifest = self._manifest(stored)
        self.folder.write_manifest(self.manifest)

    def _take_over(self, stored: RunFolder) -> None:
        if not self.options.replay:
            earlier.require_same_machine(stored, self.matrix, machine.describe())
        if stored.path != self.folder.path:
            self.folder.copy_evidence_from(stored)
        now, then = self.matrix.file, recorded_matrix(stored.manifest()).file
        # A probe that one of our own limits ended deserves another try under a new one.
        if not self.options.replay and now.timeouts != then.timeouts:
            self.folder.forget_faults("boot", "stall")
        if not self.options.replay and now.watchdog != then.watchdog:
            self.folder.forget_faults("watchdog")

    def _keep_results(self, stored: RunFolder, judged: RunFolder | None) -> None:
        verdict = judged.verdict() if judged else None
        self._kept = replay.kept_results(stored.selection(), verdict, compared=self.approved is not None)
        if replay.failed_outside_the_checks(verdict) and not self.options.test_paths:
            self._kept_trouble = replay.FAILED_OUTSIDE
        elif stored.stored_selection().own_tests and not (verdict and verdict.finished) and not self.options.test_paths:
            self._kept_trouble = replay.OWN_TESTS_UNRUN  # one that asks for no server leaves no result to keep

    def _work(self) -> list[object]:
        """Changes whenever a server is booted or probed."""
        return [(each.id, each.boots, each.seconds) for each in self.folder.servers() if each.boots or each.seconds]

    def _invocation(self, stored: RunFolder | None) -> Invocation | None:
        options = self.options
        invocation = stored.manifest().invocation if stored and options.replay else options.invocation
        if invocation is None or options.against is None:
            return invocation
        approved = {"against": str(options.against), "approved_run": RunFolder(options.against).manifest().started}
        return invocation.model_copy(update=approved)

    def _manifest(self, stored: RunFolder | None) -> Manifest:
        matrix = {"matrix_path": str(self.matrix.source.path), "matrix": self.matrix.tables()}
        origin = repeat.origin_of(self.matrix, self.options.here)
        if stored:
            if self.options.replay:
                here: dict[str, object] = {"origin": repeat.with_limits(stored.manifest().origin, origin)}
            else:
                here = {"hardware": machine.describe(), "origin": origin}
            return stored.manifest().model_copy(update=matrix | here | {"invocation": self._invocation(stored)})
        return Manifest(
            specconform=importlib.metadata.version("specconform"),
            started=datetime.now(UTC).isoformat(timespec="seconds"),
            matrix_path=str(self.matrix.source.path),
            matrix=self.matrix.tables(),
            hardware=machine.describe(),
            invocation=self._invocation(None),
            origin=origin,
        )

    def finish(self, results: Sequence[Result], tests: Sequence[Selected], trouble: str | None) -> FinishedRun:
        """`trouble` says why the run may not pass, whatever its results."""
        order = {name: index for index, name in enumerate([*self.matrix.cases, *installed_checks()])}
        chosen = {test.case for test in tests}
        options = self.options
        idle = bool(options.resumed and results) and self._is_idle(results)
        # A case that the matrix has lost has only its comparison.
        kept = [result for result in self._kept if result.case in chosen or result.case not in self.matrix.cases]
        again = [result.metrics[TEST_NAME] for result in results if TEST_NAME in result.metrics]
        kept = [result for result in kept if result.metrics.get(TEST_NAME, "") not in again]
        kept = [bug_reports.write(self.context, [result])[0] for result in kept]
        results = settle_known_issues([*results, *kept, *replay.not_run(tests, results)])
        results.sort(key=lambda result: (order.get(result.case, len(order)), order.get(result.check, len(order))))
        cases = tuple(case for case in self.matrix.cases if case in chosen)
        checks = tuple(dict.fromkeys(result.check for result in results))
        decision, summary = decide(results, cases)
        if not cases and self.options.marker:
            summary += (
                f": -m {self.options.marker!r} was given, and the matrix has device = {self.matrix.file.device!r}"
            )
        trouble = trouble or self._kept_trouble or self._missing_tests() or self._mixed_versions(cases)
        if trouble and decision != "fail":
            decision, summary = "error", trouble
        if idle:
            summary += f"; no server was tested, so this only judges the stored evidence of {self.manifest.started}"
        if any(result.check == REGRESSION for result in kept):
            summary += "; regression keeps its stored result, so give --against to compare again"
        if lacking := self._own_tests_only_approved():
            summary += f"; only the approved run had your {listed(lacking)}"
        verdict = Verdict(
            verdict=decision,
            summary=summary,
            boots=self.folder.boots() - self._boots_before,
            finished=trouble is None,
            replayed=options.replay or idle,
            selection=Selection(
                cases=cases,
                checks=checks,
                keyword=options.keyword,
                marker=options.marker,
                # A resume may have added a second shard.
                shard=options.shard if all(self.matrix.cases[case].group == options.shard for case in cases) else None,
                partial=bool(lacking) or self._is_partial(tests),
            ),
            prompts=prompt_sets(map(self.folder.server, cases)),
            results=tuple(results),
        )
        if not self.options.replay:
            seconds = (self.manifest.seconds or 0) + time.monotonic() - self._started
            self.manifest = self.manifest.model_copy(update={"seconds": round(seconds, 2)})
            if options.resumed and not tests:  # a mistyped path or -k must not be remembered for the next resume
                self.manifest = self.manifest.model_copy(update={"invocation": self._stored_invocation})
            self.folder.write_manifest(self.manifest)
        whole = FinishedRun(self.matrix, self.manifest, verdict, self.folder.servers())
        self.folder.write_verdict(verdict, markdown.render(whole))
        overview.write(self.folder.path, whole)
        self.folder.release()
        return whole

    def _is_idle(self, results: Sequence[Result]) -> bool:
        return self._work() == self._work_before and all(result.check != LIVE for result in results)

    def _is_partial(self, tests: Sequence[Selected]) -> bool:
        cases = self.matrix.cases | self.approved.gone_from(self.matrix) if self.approved else {}
        comparisons = {Selected(case=case, check=REGRESSION) for case in cases}
        whole = is_whole(self.matrix, tests) and comparisons.issubset(tests)
        return bool(self.options.keyword) or not whole or self.folder.stored_selection().partial

    def _own_tests_only_approved(self) -> list[str]:
        folders = RunFolder(self.options.against or self.folder.path), self.folder
        then, now = ({name.partition("[")[0] for name in each.stored_selection().own_tests} for each in folders)
        return sorted(then - now)

    def _missing_tests(self) -> str | None:
        if not (missing := self.folder.stored_selection().missing):
            return None
        return f"the resumed run had the test {missing[0]}, which was not found; give its path, or start a new run"

    def _mixed_versions(self, cases: Sequence[str]) -> str | None:
        """A boot refuses these, but two workers can boot at once, and release 0.1.0 stored such runs."""
        servers = self.folder.servers()
        judged = {*cases, *(server.baseline for server in servers if server.id in cases)}
        conflict = next(versions.conflicts(self.matrix.cases, [each for each in servers if each.id in judged]), None)
        return f"this is not one run of one engine: {conflict}" if conflict else None


def _new_folder(reports: Path) -> Path:
    path = reports / f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{os.getpid()}"
    with contextlib.suppress(OSError):  # a convenience; `claim` reports a folder that cannot be written
        reports.mkdir(parents=True, exist_ok=True)
        link = path.with_suffix(".link")
        link.symlink_to(path.name)
        link.replace(reports / "latest")
    return path
