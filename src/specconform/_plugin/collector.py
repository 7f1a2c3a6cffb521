"""Parametrizes tests from the matrix, and puts them in the order in which servers are up."""

import functools
import gc
import itertools
import os
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from specconform._base.errors import InputError
from specconform._base.folders import bundled
from specconform._base.wording import inert
from specconform._evidence.folder import RunFolder
from specconform._evidence.run import LIVE, REGRESSION, Selected
from specconform._matrix.matrix import Case, Matrix
from specconform._plugin.items import TEST, function_of, name_of, selected
from specconform._plugin.paired import paired_functions, worker_of
from specconform._probing.server import Server
from specconform._runner.approved import Approved
from specconform._runner.options import Options
from specconform._runner.resume import Resumed
from specconform._runner.selection import tests_of
from specconform.checks._shared.spec import all_checks

CASE = "spec_case"
# pytest-timeout is only a backstop: boots, requests and stalls have deadlines of their own.
_REQUEST_DEADLINES_PER_SERVER = 50
MARKER = "spec_check"
_LOAD = ("spec_workload", "spec_concurrency")


class Collector:
    def __init__(self, matrix: Matrix, options: Options, approved: Approved | None) -> None:
        self.matrix = matrix
        self.options = options
        self.approved = approved
        self.cases = matrix.cases | (approved.gone_from(matrix) if approved else {})
        self.offered: list[pytest.Item] | None = None  # every test, selected or not, once the selection is made
        self._resumed_cases = {test.case for test in options.resumed.stored.tests} if options.resumed else set()

    @pytest.fixture
    def live(self, request: pytest.FixtureRequest, spec_case: str) -> Iterator[Server]:
        """The case's speculative server, running, with an `openai` client. The test runs once for every case."""
        with worker_of(request).executor.serve(spec_case) as server:
            yield server

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if CASE not in metafunc.fixturenames:
            return
        if (marker := metafunc.definition.get_closest_marker(MARKER)) is None:
            metafunc.parametrize(
                CASE, [pytest.param(case.id, marks=self._marks[case.group]) for case in self._cases_of(LIVE)]
            )
            return
        # Without a name, the test stands for every check that another package has installed.
        checks = marker.args or [name for name, check in all_checks().items() if not check.shows_speculation]
        # By strings and numbers, since Allure's history hashes parameter values.
        names = [CASE, *(() if marker.args else (MARKER,)), *(name for name in _LOAD if name in metafunc.fixturenames)]
        params = []
        for check, case in [(each, case) for each in checks for case in self._cases_of(each)]:
            for test in tests_of(self.matrix, case, check):
                values = (case.id, *(() if marker.args else (check,)), *(test.load if test.workload else ()))
                load = (
                    f"-{test.workload}" + (f"-c{test.concurrency}" if test.load[1] > 1 else "") if test.workload else ""
                )
                name = ("" if marker.args else f"{check}-") + case.id + load
                params.append(pytest.param(*values, id=name, marks=self._marks[case.group]))
        metafunc.parametrize(names, params)

    def _cases_of(self, check: str) -> list[Case]:
        if check == REGRESSION and not self.approved:
            return []
        return [
            case
            for case in (self.cases if check == REGRESSION else self.matrix.cases).values()
            if self.options.shard in (None, case.group) or case.id in self._resumed_cases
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
        pairs = itertools.product(self.matrix.cases.values(), all_checks().values())
        return {case.group: other.group for case, check in pairs if (other := check.reference(self.matrix, case))}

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
    def pytest_pycollect_makemodule(self, module_path: Path) -> Generator[None, Any, Any]:
        """Pytest gives a file outside its rootdir no path. The suites keep their ids wherever they are installed."""
        module = yield
        if module_path.parent == bundled("suites"):
            nodeid = f"suites/{module_path.name}"
        elif not module_path.is_relative_to(module.config.rootpath):
            nodeid = os.path.relpath(module_path, module.config.rootpath)
        else:
            return module
        return type(module).from_parent(module.parent, path=module_path, nodeid=nodeid)

    def pytest_exception_interact(self, call: pytest.CallInfo[Any], report: pytest.CollectReport) -> None:
        if call.when == "collect" and call.excinfo and isinstance(call.excinfo.value, InputError):
            report.longrepr = inert(str(call.excinfo.value))

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        """Notes what each test judges, and drops the stand-in that pytest makes for a test that has no case."""
        report = yield
        kept = []
        for node in report.result:
            params = node.callspec.params if hasattr(node, "callspec") else {}
            if isinstance(case := params.get(CASE), str) and isinstance(node, pytest.Item):
                workload, concurrency = map(params.get, _LOAD)
                node.stash[TEST] = Selected(
                    case=case, check=params.get(MARKER) or _check_of(node), workload=workload, concurrency=concurrency
                )
                if paired_functions(node):  # `return a == b` would pass, whatever the arms said
                    node.add_marker(pytest.mark.filterwarnings("error::pytest.PytestReturnNotNoneWarning"))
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
        groups, checks = {case.group: cases[case.id] for case in self.cases.values()}, list(all_checks())

        def place(item: Any) -> tuple[int, ...]:
            if (test := selected(item)) is None:
                return (-1,)
            # Live tests first: every other test needs the whole group to have been recorded, and stopped.
            group = self.cases[test.case].group
            order = checks.index(test.check) if test.check != LIVE else -2 if LIVE in item.fixturenames else -1
            return group in self._references, groups[group], order, cases[test.case]

        items.sort(key=place)

    def _add_companions(self, config: pytest.Config, items: list[pytest.Item], offered: list[pytest.Item]) -> None:
        """A check picked with `-k` is still compared with the approved run, and `-k regression` needs the others."""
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

    def is_stored(item: pytest.Item, test: Selected | None) -> bool:
        functions = paired_functions(item) if test and test.check == LIVE and test.case in cases else []
        return bool(functions) or recorded(test)

    keep = {item: is_stored(item, selected(item)) for item in items}
    config.hook.pytest_deselected(items=[item for item in items if not keep[item]])
    items[:] = [item for item in items if keep[item]]


def _check_of(item: pytest.Item) -> str:
    if marker := item.get_closest_marker(MARKER):
        return str(marker.args[0])
    if LIVE in getattr(item, "fixturenames", ()) and paired_functions(item):
        cause = "a paired fixture is ready only once both servers have stopped, so a test cannot use `live` too"
        raise InputError(f"{item.path}, line {(item.location[1] or 0) + 1}: {function_of(item)}: {cause}")
    return LIVE
