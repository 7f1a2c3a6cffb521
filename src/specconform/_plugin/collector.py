"""Parametrizes tests from the matrix, and puts them in the order in which servers are up."""

import functools
import gc
from collections.abc import Generator, Iterator

import pytest

from specconform._checks.regression import BothRuns
from specconform._checks.regression.side import REGRESSION
from specconform._evidence.run import LIVE, Selected
from specconform._matrix.limits import CHECK_NAMES
from specconform._matrix.matrix import Case, Matrix
from specconform._matrix.references import reference_of
from specconform._plugin.items import TEST, function_of, name_of, selected
from specconform._plugin.live import LiveServer
from specconform._probes import PROBES
from specconform._runner.approved import Approved
from specconform._runner.folder import RunFolder
from specconform._runner.resume import Resumed
from specconform._runner.run import Options

CASE = "spec_case"
# pytest-timeout is only a backstop: boots, requests and stalls have deadlines of their own.
_REQUEST_DEADLINES_PER_SERVER = 50
_EVIDENCE_FIXTURES = {f"{name}_evidence": name for name in PROBES}


class Collector:
    def __init__(self, matrix: Matrix, options: Options, approved: Approved | None) -> None:
        self.matrix = matrix
        self.options = options
        self.approved = approved
        self.cases = matrix.cases | (approved.gone_from(matrix) if approved else {})
        self.offered: list[pytest.Item] | None = None  # every test, selected or not, once the selection is made
        self._resumed_cases = {test.case for test in options.resumed.stored.tests} if options.resumed else set()

    @pytest.fixture
    def live(self, request: pytest.FixtureRequest, spec_case: str) -> Iterator[LiveServer]:
        """The case's speculative server, running, with an `openai` client. The test runs once for every case."""
        worker = request.config.pluginmanager.get_plugin("specconform-worker")
        assert worker
        with worker.live(self.matrix.cases[spec_case]) as server:
            yield server

    @pytest.fixture
    def both_runs(self, request: pytest.FixtureRequest, spec_case: str) -> BothRuns:
        """The case in the approved run, and in this one."""
        worker = request.config.pluginmanager.get_plugin("specconform-worker")
        assert worker
        runs: BothRuns = worker.both_runs(request.node)
        return runs

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if CASE not in metafunc.fixturenames:
            return
        check = _check_of(metafunc.definition)
        cases = self._cases_of(check)
        # By strings and numbers, since Allure's history hashes parameter values.
        if "spec_workload" not in metafunc.fixturenames:
            metafunc.parametrize(CASE, [pytest.param(case.id, marks=self._marks[case.group]) for case in cases])
            return
        metafunc.parametrize(
            (CASE, "spec_workload", "spec_concurrency"),
            [
                pytest.param(
                    *(case.id, name, concurrency),
                    id=f"{case.id}-{name}" + (f"-c{concurrency}" if concurrency > 1 else ""),
                    marks=self._marks[case.group],
                )
                for case in cases
                for name, workload in self.matrix.workloads_of(case, check).items()
                for concurrency in workload.concurrency
            ],
        )

    def _cases_of(self, check: str) -> list[Case]:
        if check == REGRESSION and not self.approved:
            return []
        return [
            case
            for case in (self.cases if check == REGRESSION else self.matrix.cases).values()
            if (self.options.shard in (None, case.group) or case.id in self._resumed_cases)
            and (check == LIVE or not case.checks.unasked(check))
        ]

    @functools.cached_property
    def _marks(self) -> dict[str, list[pytest.MarkDecorator]]:
        """By group."""
        timeouts = self.matrix.file.timeouts
        servers = 2 * len(self.matrix.cases) + 1
        backstop = servers * (timeouts.boot + _REQUEST_DEADLINES_PER_SERVER * timeouts.request)
        shared = (
            getattr(pytest.mark, self.matrix.file.device),
            pytest.mark.timeout(min(max(backstop, 3600), 30 * 86400)),
        )
        groups = {case.group for case in self.cases.values()}
        return {group: [*shared, pytest.mark.xdist_group(self._references.get(group, group))] for group in groups}

    @functools.cached_property
    def _references(self) -> dict[str, str]:
        """A quant's group needs its reference model's, so it runs after that one, and on the same worker."""
        cases = self.matrix.cases.values()
        return {case.group: reference.group for case in cases if (reference := reference_of(self.matrix, case))}

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        """Modules and tests live as long as the run, so searching them for garbage only costs time."""
        gc.disable()
        try:
            return (yield)
        finally:
            gc.freeze()
            gc.enable()

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        """Notes what each test judges, and drops the stand-in that pytest makes for a test that has no case."""
        report = yield
        kept = []
        for node in report.result:
            params = node.callspec.params if hasattr(node, "callspec") else {}
            if isinstance(case := params.get(CASE), str) and isinstance(node, pytest.Item):
                workload, concurrency = params.get("spec_workload"), params.get("spec_concurrency")
                node.stash[TEST] = Selected(
                    case=case, check=_check_of(node), workload=workload, concurrency=concurrency
                )
            elif CASE in params:
                continue
            kept.append(node)
        report.result = kept
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> Iterator[None]:
        if self.options.replay and self.options.earlier:
            _keep_recorded(config, items, RunFolder(self.options.earlier), self.matrix)
        offered = list(items)
        yield
        if self.approved and self.options.keyword:
            self._add_companions(config, items, offered)
        if self.options.resumed:
            self._keep_resumed(config, items, offered, self.options.resumed)
        self.offered = offered
        cases = {case_id: index for index, case_id in enumerate(self.cases)}
        groups = {case.group: cases[case.id] for case in self.cases.values()}

        def place(item: pytest.Item) -> tuple[int, ...]:
            if (test := selected(item)) is None:
                return (-1,)
            # Live tests first: every other test needs the whole group to have been recorded, and stopped.
            group = self.cases[test.case].group
            return group in self._references, groups[group], (LIVE, *CHECK_NAMES).index(test.check), cases[test.case]

        items.sort(key=place)

    def _add_companions(self, config: pytest.Config, items: list[pytest.Item], offered: list[pytest.Item]) -> None:
        """`-k identity` is still compared with the approved run, and `-k regression` needs results to compare."""
        checks: dict[str, set[str]] = {}
        for test in filter(None, map(selected, items)):
            checks.setdefault(test.case, set()).add(test.check)
        unnamed = REGRESSION not in self.options.keyword.lower()

        def belongs(test: Selected | None) -> bool:
            if test is None or test.case not in checks:
                return False
            return unnamed if test.check == REGRESSION else checks[test.case] == {REGRESSION} and test.check != LIVE

        _reselect(config, items, offered, {*items, *(item for item in offered if belongs(selected(item)))})

    def _keep_resumed(
        self, config: pytest.Config, items: list[pytest.Item], offered: list[pytest.Item], resumed: Resumed
    ) -> None:
        """Every test that the run had selected, and of the others only those that this command asks for."""
        tests, names, chosen = set(resumed.stored.tests), set(resumed.stored.own_tests), set(items)

        def belongs(item: pytest.Item) -> bool:
            test = selected(item)
            in_run = test is None or test.case in self._resumed_cases
            asked = item in chosen and (test is None or self.options.shard in (None, self.cases[test.case].group))
            if test is None or test.check == LIVE:
                if name_of(item) in names or (in_run and function_of(item) in names):
                    return True
                # A merge stores no tests of the user's for a shard that was missing.
                unseen = resumed.adds_own_tests or (test is not None and test not in tests)
                return asked and unseen and (in_run or resumed.adds_tests)
            if test in tests or Selected(case=test.case, check=test.check) in tests:
                return True
            if test.check == REGRESSION and (in_run or test.case not in self.matrix.cases):
                return in_run or asked
            return asked and resumed.adds_tests

        wanted = set(filter(belongs, offered))
        config.hook.pytest_deselected(items=[item for item in items if item not in wanted])
        _reselect(config, items, offered, wanted)


def _reselect(
    config: pytest.Config, items: list[pytest.Item], offered: list[pytest.Item], wanted: set[pytest.Item]
) -> None:
    items[:] = [item for item in offered if item in wanted]
    if (reporter := config.pluginmanager.get_plugin("terminalreporter")) and "deselected" in reporter.stats:
        reporter.stats["deselected"] = [item for item in reporter.stats["deselected"] if item not in wanted]


def _keep_recorded(config: pytest.Config, items: list[pytest.Item], folder: RunFolder, matrix: Matrix) -> None:
    """What the stored run never set out to judge is left out; what it did and lacks is an error."""
    stored = {test for test in folder.selection() if test.check != LIVE}
    cases = {test.case for test in stored}

    def recorded(test: Selected | None) -> bool:
        if test and test.check == REGRESSION:
            return test.case in cases or test.case not in matrix.cases
        return test is None or test in stored or Selected(case=test.case, check=test.check) in stored

    keep = {item: recorded(selected(item)) for item in items}
    config.hook.pytest_deselected(items=[item for item in items if not keep[item]])
    items[:] = [item for item in items if keep[item]]


def _check_of(item: pytest.Item) -> str:
    if "both_runs" in getattr(item, "fixturenames", ()):
        return REGRESSION
    return item.path.stem.removeprefix("test_") if probes_of(item) else LIVE


def probes_of(item: pytest.Item) -> set[str]:
    return {_EVIDENCE_FIXTURES[name] for name in getattr(item, "fixturenames", ()) if name in _EVIDENCE_FIXTURES}
