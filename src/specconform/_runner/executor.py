"""Records what the selected tests need, a group at a time, and judges each test. It knows nothing of pytest."""

import contextlib
import copy
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from specconform._base.errors import SetupError
from specconform._evidence.run import LIVE, REGRESSION, Arms, Fault, Recording, Selected
from specconform._evidence.verdict import Result
from specconform._matrix.matrix import Case
from specconform._probing.job import Job, PairedFunction
from specconform._probing.server import Server, connect
from specconform._probing.user_code import Pair, UserData
from specconform._runner.approved import RunReader
from specconform._runner.context import RunContext
from specconform._runner.cost.schedule import Schedule
from specconform._runner.group import Group
from specconform._runner.options import Options
from specconform._runner.results import judge_evidence, results_for
from specconform._runner.selection import jobs_for
from specconform.checks._shared.judgement import Judgement, cut_short, no_baseline
from specconform.checks._shared.spec import all_checks
from specconform.checks.regression import judge as regression
from specconform.checks.regression.settings import RegressionSettings


class Executor:
    def __init__(self, context: RunContext, options: Options, *, workers: int = 0) -> None:
        """`workers` is the number of processes that share the run, if any do."""
        self._context, self._matrix, self._folder = context, context.matrix, context.folder
        self._options, self._workers = options, workers
        self.cases = self._matrix.cases | (context.approved.gone_from(self._matrix) if context.approved else {})
        self._jobs: dict[str, Job] = {}
        self.refusal: str | None = None  # why nothing will be booted
        self._groups: dict[str, Group] = {}
        self._results: dict[str, list[Result]] = {}

    def select(self, tests: Iterable[Selected], paired: Mapping[str, Sequence[PairedFunction]]) -> None:
        """`paired` has the user's functions by case. A group is recorded when its first test is judged."""
        self.close()
        self._groups.clear()
        self._jobs = {}
        if not self._options.replay:
            wanted = (test for test in tests if test.check != REGRESSION and not self._is_off(test))
            self._jobs = jobs_for(self._matrix, self._context.sampler, wanted, paired)
        self._schedule = Schedule(self._context, self._options, self._jobs, max(self._workers, 1))
        self.refusal = self._schedule.refusal()

    def record(self, case_id: str) -> str | None:
        """Records the case's whole group. Returns the error that ended that, if any."""
        if self.refusal or case_id not in self._jobs:
            return self.refusal
        (group := self._group(self.cases[case_id])).finish()
        return group.error

    def judge(self, test: Selected) -> tuple[list[Result], Arms[Any, Any] | None]:
        """The check's own result, then its warnings. A case's comparison with the approved run must come last."""
        case, arms = self.cases[test.case], None
        if self._is_off(test):
            judgement = Judgement("skipped", 'the matrix has level = "off"')
        elif test.check == REGRESSION:
            judgement = regression.no_worse(self._both_runs(case))
        elif error := self.record(case.id):
            judgement = Judgement("error", error)
        else:
            judgement, arms = judge_evidence(self._matrix, self._folder, test)
        server, earlier = self._folder.server(case.id), self._results.get(case.id, ())
        baseline = self._folder.server(server.baseline) if server.baseline else None
        return self.keep(results_for(self._matrix, case, server, test, judgement, earlier, baseline=baseline)), arms

    def keep(self, results: Sequence[Result]) -> list[Result]:
        """Returns them with their secrets masked."""
        masked = [Result.model_validate(self._folder.redactor.data(result.model_dump())) for result in results]
        self._results.setdefault(masked[0].case, []).extend(masked)
        return masked

    @contextlib.contextmanager
    def serve(self, case_id: str, *, baseline: bool = False) -> Iterator[Server]:
        if self.refusal:
            raise SetupError(self.refusal)
        session = self._group(self.cases[case_id]).serve(self.cases[case_id], baseline=baseline)
        if isinstance(session, Fault):
            raise SetupError(f"there is no server to test: {session.message}\n{session.log_tail}".strip())
        with connect(f"{self.cases[case_id].group}-baseline" if baseline else case_id, session) as server:
            yield server
        if death := session.health.death():
            raise AssertionError(f"during this test {death.message}\n{death.log_tail}")

    def pair(self, case_id: str, function: PairedFunction) -> Pair[Any] | Judgement:
        """What a user's function returned on both arms, or why that is not known."""
        if error := self.record(case_id):
            return Judgement("error", error)
        arms = case_id, self._folder.server(case_id).baseline or f"{self.cases[case_id].group}-baseline"
        ours, theirs = (self._folder.recording(arm, function.name, UserData) or Recording() for arm in arms)
        if any(each.covers[1:] not in ((), (function.code_digest,)) for each in (ours, theirs)):
            return Judgement("error", f"{function.function.__name__} has changed since it ran; use --resume")
        if ours.complete is None:
            return cut_short(ours)
        return copy.deepcopy(Pair(ours.complete.data, theirs.complete.data)) if theirs.complete else no_baseline(theirs)

    def close(self, group: str | None = None) -> None:
        for name, each in self._groups.items():
            if group in (None, name):
                each.close()

    def _is_off(self, test: Selected) -> bool:
        return test.check != LIVE and self.cases[test.case].checks.of(test.check).level == "off"

    def _group(self, case: Case) -> Group:
        if case.group not in self._groups:
            jobs = [job for job in self._jobs.values() if job.case.group == case.group]
            references = (all_checks()[name].reference(self._matrix, job.case) for job in jobs for name in job.checks)
            for reference in filter(None, references):
                self.record(reference.id)
            # Among several workers, nobody knows who gets the next group.
            waiting = [job.case for job in self._jobs.values() if job.case.group not in (case.group, *self._groups)]
            upcoming = [each for each in waiting if each.group == waiting[0].group and not self._workers]
            self._groups[case.group] = Group(self._context, self._schedule, jobs, upcoming)
        return self._groups[case.group]

    def _both_runs(self, case: Case) -> regression.BothRuns:
        approved, results = self._context.approved, self._results.get(case.id, ())
        assert approved
        now = self._reader.of(case.id, results) if case.id in self._matrix.cases else None
        limits, narrowed = case.settings(RegressionSettings), bool(self._options.keyword)
        return regression.BothRuns(approved.side(case.id), now, limits, narrowed, approved.other_cases(case.id))

    @functools.cached_property
    def _reader(self) -> RunReader:
        return RunReader(self._folder)
