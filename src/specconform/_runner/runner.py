"""The public way to record and judge a run from Python."""

import contextlib
import itertools
import sys
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from specconform._base.errors import InputError, nearest
from specconform._base.progress import ProgressLog
from specconform._evidence.run import LIVE, REGRESSION, Manifest, Selected
from specconform._evidence.verdict import Verdict
from specconform._matrix.matrix import Matrix
from specconform._probing.server import Server
from specconform._runner import bug_reports
from specconform._runner.executor import Executor
from specconform._runner.options import Options, load_matrix
from specconform._runner.replay import OWN_TESTS_UNRUN
from specconform._runner.run import Run
from specconform._runner.selection import tests_of
from specconform.checks._shared.spec import all_checks, recorded_checks


class Runner:
    """Records cases of a matrix into the run folder `out`, and judges them. It needs no pytest.

    A run that `out` holds already is set aside, unless `resume` is given; then it is added to, or judged again.
    """

    def __init__(
        self, matrix: str | Path, out: str | Path, *, against: str | Path | None = None, resume: bool = False
    ) -> None:
        self._options = Options(
            Path.cwd(), str(matrix), Path(out).resolve(), against=Path(against).resolve() if against else None
        )
        self._resumes, self._progress = resume, ProgressLog(sys.stderr.write)
        self._open: tuple[Run, Executor] | None = None  # recorded, and not yet judged
        self._left: Manifest | None = None  # as this runner last saw it
        self._busy = False

    def record(self, cases: Iterable[str] | None = None, checks: Iterable[str] | None = None) -> None:
        """Adds these cases and checks to the run; by default, all. Evidence that the run has already is reused."""
        matrix = load_matrix(self._options)
        case_ids, names = _chosen("case", cases, matrix.cases), _chosen("check", checks, recorded_checks())
        with self._holding(matrix) as (run, executor):
            stored = run.folder.stored_selection()
            added = (test for case in case_ids for name in names for test in tests_of(matrix, matrix.cases[case], name))
            tests = list(dict.fromkeys([*stored.tests, *added]))
            run.folder.write_selection(tests, **stored.model_dump(exclude={"tests"}))
            executor.select(_without_pytest(tests), {})
            try:
                for case in dict.fromkeys(test.case for test in tests):
                    executor.record(case)
            except BaseException:
                executor.select([], {})  # or `judge` would boot the groups that are left
                raise

    @contextlib.contextmanager
    def serve(self, case: str, *, baseline: bool = False) -> Iterator[Server]:
        """Boots the case's speculative server, or its baseline, for your own requests. It records no evidence."""
        _chosen("case", [case], (matrix := load_matrix(self._options)).cases)
        with self._holding(matrix) as (run, _), contextlib.closing(Executor(run.context, run.options)) as executor:
            executor.select([Selected(case=case, check=LIVE)], {})
            with executor.serve(case, baseline=baseline) as server:
                yield server

    def judge(self) -> Verdict:
        """Judges all that the run has recorded, and writes `verdict.json`. It boots nothing."""
        if not self._resumes:
            raise InputError("there is nothing to judge: call record() first, or give resume=True for a stored run")
        with self._holding(None) as (run, executor):
            self._open = None
            stored, order = run.folder.stored_selection(), list(all_checks())
            tests = _without_pytest(stored.tests)
            if run.approved:  # also for the cases that only the approved run has
                cases = [*dict.fromkeys(test.case for test in tests), *run.approved.gone_from(run.matrix)]
                tests += (Selected(case=case, check=REGRESSION) for case in cases)
            tests.sort(key=lambda test: order.index(test.check))
            judged = (bug_reports.write(run.context, *executor.judge(test)) for test in tests)
            results = list(itertools.chain.from_iterable(judged))
            # What is selected and not judged ends as an error. A replay keeps the stored results of these two.
            due = (test for test in stored.tests if not (run.options.replay and test.check in (LIVE, REGRESSION)))
            unrun = stored.own_tests and not run.options.replay
            trouble = OWN_TESTS_UNRUN if unrun else None
            run.finish(results, list(dict.fromkeys([*tests, *due])), trouble)
        verdict = run.folder.verdict()  # as it is stored, with secrets masked
        assert verdict
        return verdict

    @contextlib.contextmanager
    def _holding(self, matrix: Matrix | None) -> Iterator[tuple[Run, Executor]]:
        """The folder is locked only during a call, so a runner needs no closing. Without a matrix, it only judges."""
        if self._busy:
            raise InputError("a runner has one server up at a time: leave the `with` block of serve() first")
        if self._open and matrix and self._open[0].matrix.tables() != matrix.tables():
            self.judge()  # the file has changed, so the run is taken up again under the new matrix
        if self._open:
            self._open[0].folder.claim()
        else:
            earlier = self._options.out if self._resumes else None
            run = Run(replace(self._options, earlier=earlier, replay=matrix is None), self._progress)
            self._open, self._left = (run, Executor(run.context, run.options)), run.folder.manifest()
        folder = self._open[0].folder
        self._busy, self._resumes, self._progress.mask = True, True, folder.redactor.text
        try:
            if folder.manifest() != self._left:
                raise InputError(f"{folder.path}: another run has written there since this one did")
            yield self._open
        finally:
            self._busy = False
            folder.release()


def _without_pytest(tests: Iterable[Selected]) -> list[Selected]:
    return [test for test in tests if test.check in recorded_checks()]


def _chosen(what: str, names: Iterable[str] | None, known: Collection[str]) -> list[str]:
    chosen = list(known if names is None else [names] if isinstance(names, str) else names)
    for name in (name for name in chosen if name not in known):
        raise InputError(f"there is no {what} {name!r}; {nearest(name, known)}")
    return chosen
