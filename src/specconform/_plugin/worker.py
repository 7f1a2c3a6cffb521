"""Records what the selected tests need, and turns each judgement into a pytest outcome."""

import contextlib
import functools
import shlex
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import pytest

from specconform._base.errors import SetupError, SpecconformError
from specconform._base.progress import Ticker
from specconform._base.wording import inert
from specconform._checks.judgement import Judgement
from specconform._checks.regression import BothRuns, Comparison
from specconform._checks.regression.side import REGRESSION
from specconform._evidence.run import LIVE, Arms, Fault, Recording, Selected
from specconform._evidence.verdict import Finding, Result
from specconform._matrix.matrix import Case
from specconform._matrix.references import reference_of
from specconform._plugin import annotate
from specconform._plugin.collector import Collector, probes_of
from specconform._plugin.items import selected
from specconform._plugin.live import LiveServer, connect
from specconform._probes import PROBES
from specconform._probes.probe import Job
from specconform._probes.supply import Supply
from specconform._report import names
from specconform._runner.approved import Sides
from specconform._runner.folder import RunFolder
from specconform._runner.group import Group
from specconform._runner.order import Order
from specconform._runner.results import results_for

_RESULTS = pytest.StashKey[list[Result]]()
_ARMS = pytest.StashKey[Arms[Any, Any]]()


class NoVerdict(Exception):
    """Not an assertion, so Allure shows the test as broken and not as failed."""

    __module__ = "builtins"  # reports print the name without a path


class Worker:
    def __init__(self, collector: Collector, folder: RunFolder, supply: Supply, ticker: Ticker) -> None:
        self.matrix = collector.matrix
        self._cases, self._options, self._approved = collector.cases, collector.options, collector.approved
        self._folder, self._supply, self._ticker = folder, supply, ticker
        self._items: dict[str, list[pytest.Item]] = {}
        self._groups: dict[str, Group] = {}
        self._results: dict[str, list[Result]] = {}
        self._alone = True

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._alone = not hasattr(session.config, "workerinput")
        for item in session.items:
            if (test := selected(item)) and test.check != REGRESSION:
                self._items.setdefault(test.case, []).append(item)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        for group in self._groups.values():
            group.close()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item, nextitem: pytest.Item | None) -> Generator[None, None, None]:
        """A group with only live tests would otherwise hold its server, and its GPU, until the run ends."""
        try:
            yield
        finally:
            group = self._group_name(item)
            if group in self._groups and group != self._group_name(nextitem):
                self._groups[group].close()

    def _group_name(self, item: pytest.Item | None) -> str:
        test = selected(item) if item else None
        return self._cases[test.case].group if test else ""

    def _group(self, case: Case) -> Group:
        if case.group not in self._groups:
            cases = [other for other in self.matrix.cases.values() if other.group == case.group]
            orders = [order for other in cases if (order := self._order(other)).probe_names or order.live]
            for reference in {self._references.get(other.id) for other in cases} - {None}:
                self._group(self.matrix.cases[str(reference)]).finish()
            upcoming = self._after(case.group)
            self._groups[case.group] = Group(self.matrix, orders, self._folder, self._ticker, upcoming, self._approved)
        return self._groups[case.group]

    def _after(self, group: str) -> list[Case]:
        """The cases of the next group. Among several workers, nobody knows who gets it."""
        waiting = [self.matrix.cases[case] for case in self._items if self._alone]
        waiting = [case for case in waiting if case.group != group and case.group not in self._groups]
        return [case for case in waiting if case.group == waiting[0].group]

    def _order(self, case: Case) -> Order:
        tests = {
            item: test for item in self._items.get(case.id, ()) if (test := selected(item)) and not self._is_off(test)
        }
        job = Job(case, self.matrix.sizes, self._supply, list(tests.values()))
        probes = frozenset(name for item in tests for name in probes_of(item)) - {"quality"}
        if case.id in self._references or case.id in self._references.values():
            probes |= {"quality"}
        return Order(job, probes, live=any(LIVE in getattr(item, "fixturenames", ()) for item in tests))

    @functools.cached_property
    def _references(self) -> dict[str, str]:
        """For each case whose `quality` is selected, the case whose baseline writes the outputs that it must score."""
        wanting = (
            self.matrix.cases[case]
            for case, items in self._items.items()
            if any("quality" in probes_of(item) for item in items)
        )
        return {case.id: reference.id for case in wanting if (reference := reference_of(self.matrix, case))}

    def _is_off(self, test: Selected) -> bool:
        return test.check != LIVE and self._cases[test.case].checks.of(test.check).level == "off"

    def _unless_off(self, item: pytest.Item) -> Selected:
        test = selected(item)
        assert test
        if self._is_off(test):
            self.conform(item, Judgement("skipped", 'the matrix has level = "off"'))
        return test

    def both_runs(self, item: pytest.Item) -> BothRuns:
        """A group's tests all come to one worker, and this one comes last."""
        case = self._cases[self._unless_off(item).case]
        assert self._approved
        now = self._sides.of(case.id, self._results.get(case.id, ())) if case.id in self.matrix.cases else None
        narrowed, others = bool(self._options.keyword), self._approved.other_cases(case.id)
        return BothRuns(self._approved.side(case.id), now, case.checks.regression, narrowed, others)

    @functools.cached_property
    def _sides(self) -> Sides:
        return Sides(self._folder)

    def evidence(self, item: pytest.Item, probe: str) -> Arms[Any, Any]:
        test = self._unless_off(item)
        if not self._options.replay:
            group = self._group(self.matrix.cases[test.case])
            group.finish()
            if group.error:
                failed: Recording[Any] = Recording(fault=Fault(kind="error", message=group.error))
                return Arms(failed, failed, self._folder.server(test.case))
        rival = self.matrix.rival(self.matrix.cases[test.case]) if probe == "speedup" else None
        item.stash[_ARMS] = self._folder.arms(test.case, PROBES[probe], rival.id if rival else None)
        return item.stash[_ARMS]

    @contextlib.contextmanager
    def live(self, case: Case) -> Iterator[LiveServer]:
        session = self._group(case).live(case.id)
        if isinstance(session, Fault):
            raise SetupError(f"there is no server to test: {session.message}\n{session.log_tail}".strip())
        server = connect(case.id, session)
        with server.client:
            yield server
        if death := session.death():
            raise AssertionError(f"during this test {death.message}\n{death.log_tail}")

    def conform(self, item: pytest.Item, judgement: Judgement) -> None:
        __tracebackhide__ = True
        test = selected(item)
        assert test
        case = self._cases[test.case]
        server, earlier = self._folder.server(case.id), self._results.get(case.id, ())
        results = results_for(self.matrix, case, server, test, judgement, earlier)
        if isinstance(judgement, Comparison):
            results[0] = results[0].model_copy(update={"compared": judgement.compared, "changes": judgement.changes})
        results = self._masked(results)
        if results[0].verdict in ("fail", "inconclusive"):
            details = "\n".join(filter(None, [results[0].details, f"Repeat it with: {self._repeat(item)}"]))
            results[0] = results[0].model_copy(update={"details": details})
        item.stash[_RESULTS] = results
        annotate.describe(case, results, item.stash.get(_ARMS, None), self._folder)
        result = results[0]
        message = inert("\n".join(filter(None, names.explanation(result))))
        if result.blocks:
            raise AssertionError(message) if result.verdict == "fail" else NoVerdict(f"{result.verdict}: {message}")
        if result.troubled:
            pytest.xfail(
                inert(
                    f"known issue ({result.known_issue}): {result.summary}"
                    if result.excused
                    else f"warning: {result.summary}"
                )
            )
        if result.verdict != "pass":
            pytest.skip(inert(f"{result.verdict}: {result.summary}"))

    def _masked(self, results: Sequence[Result]) -> list[Result]:
        return [Result.model_validate(self._folder.redactor.data(result.model_dump())) for result in results]

    def _repeat(self, item: pytest.Item) -> str:
        against = ["--against", str(self._options.against)] if "both_runs" in getattr(item, "fixturenames", ()) else []
        return shlex.join(["specconform", "run", "--matrix", str(self.matrix.source.path), *against, "-k", item.name])

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if test := selected(item):
            annotate.label(self._cases[test.case], test)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if (test := selected(item)) is None:
            return report
        results = item.stash.get(_RESULTS, [])
        if report.failed and call.excinfo:
            # A judgement or a known error is its own explanation; a traceback is for bugs and the user's own tests.
            plain = results or isinstance(call.excinfo.value, SpecconformError)
            report.longrepr = inert(self._folder.redactor.text(str(call.excinfo.value if plain else report.longrepr)))
        item.stash[_RESULTS] = []
        if not results and (call.when == "call" or not report.passed):
            results = self._masked([_result_without_judgement(item, test, call, report)])
        self._results.setdefault(test.case, []).extend(results)
        # xdist carries a report's extra attributes to the controller.
        report.specconform_results = [result.model_dump() for result in results]  # type: ignore[attr-defined]
        return report


def _result_without_judgement(
    item: pytest.Item, test: Selected, call: pytest.CallInfo[None], report: pytest.TestReport
) -> Result:
    """For a user's own test, or for one of ours that broke before it judged anything."""
    cause = f": {call.excinfo.exconly(tryshort=True).splitlines()[0]}" if call.excinfo else ""
    verdict = "error"
    if test.check == LIVE and not (report.failed and call.when == "setup"):
        verdict = {"passed": "pass", "failed": "fail", "skipped": "skipped"}[report.outcome]
    name = getattr(item, "originalname", item.name)
    findings = (Finding(code="user_test", summary=name + cause),) if verdict == "fail" else ()
    fields = {"verdict": verdict, "level": "gate", "summary": name + cause, "findings": findings}
    return Result.model_validate(test.model_dump() | fields)
