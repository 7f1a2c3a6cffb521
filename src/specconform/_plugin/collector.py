"""Parametrizes tests from the matrix, and puts them in the order in which servers are up."""

from collections.abc import Iterator

import pytest

from specconform._evidence.run import LIVE, Selected
from specconform._matrix.limits import CHECK_NAMES
from specconform._matrix.matrix import Case, Matrix
from specconform._plugin.live import LiveServer
from specconform._probes import PROBES
from specconform._runner.folder import RunFolder
from specconform._runner.run import Options

CASE = "spec_case"
# pytest-timeout is only a backstop: boots, requests and stalls have deadlines of their own.
_REQUEST_DEADLINES_PER_SERVER = 50


class Collector:
    def __init__(self, matrix: Matrix, options: Options) -> None:
        self.matrix = matrix
        self.options = options

    @pytest.fixture
    def live(self, request: pytest.FixtureRequest, spec_case: str) -> Iterator[LiveServer]:
        """The case's speculative server, running, with an `openai` client. The test runs once for every case."""
        worker = request.config.pluginmanager.get_plugin("specconform-worker")
        assert worker
        with worker.live(self.matrix.cases[spec_case]) as server:
            yield server

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if CASE not in metafunc.fixturenames:
            return
        # By strings and numbers, since Allure's history hashes parameter values.
        if "spec_workload" not in metafunc.fixturenames:
            metafunc.parametrize(CASE, [pytest.param(c.id, marks=self._marks(c)) for c in self.matrix.cases.values()])
            return
        metafunc.parametrize(
            (CASE, "spec_workload", "spec_concurrency"),
            [
                pytest.param(
                    *(case.id, name, concurrency),
                    id=f"{case.id}-{name}" + (f"-c{concurrency}" if concurrency > 1 else ""),
                    marks=self._marks(case),
                )
                for case in self.matrix.cases.values()
                for name, workload in self.matrix.workloads_of(case, _check_of(metafunc.definition)).items()
                for concurrency in workload.concurrency
            ],
        )

    def _marks(self, case: Case) -> list[pytest.MarkDecorator]:
        timeouts = self.matrix.file.timeouts
        servers = 2 * len(self.matrix.cases) + 1
        backstop = servers * (timeouts.boot + _REQUEST_DEADLINES_PER_SERVER * timeouts.request)
        return [
            getattr(pytest.mark, self.matrix.file.device),
            pytest.mark.xdist_group(case.group),
            pytest.mark.timeout(min(max(backstop, 3600), 30 * 86400)),
        ]

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        items[:] = [item for item in items if not self._unasked(selected(item))]
        if self.options.replay and self.options.earlier:
            # What the stored run never set out to judge is left out; what it did and lacks is an error.
            stored = {test for test in RunFolder(self.options.earlier).selection() if test.check != LIVE}
            keep = {item: not (test := selected(item)) or test in stored for item in items}
            config.hook.pytest_deselected(items=[item for item in items if not keep[item]])
            items[:] = [item for item in items if keep[item]]
        cases = {case_id: index for index, case_id in enumerate(self.matrix.cases)}
        groups = {case.group: cases[case.id] for case in self.matrix.cases.values()}

        def place(item: pytest.Item) -> tuple[int, ...]:
            if (test := selected(item)) is None:
                return (-1,)
            # Live tests first: every other test needs the whole group to have been recorded, and stopped.
            return groups[self.matrix.cases[test.case].group], (LIVE, *CHECK_NAMES).index(test.check), cases[test.case]

        items.sort(key=place)

    def _unasked(self, test: Selected | None) -> bool:
        return bool(test and test.check != LIVE and self.matrix.cases[test.case].checks.unasked(test.check))


def _check_of(item: pytest.Item) -> str:
    return item.path.stem.removeprefix("test_")


def probes_of(item: pytest.Item) -> set[str]:
    return {name for name in PROBES if f"{name}_evidence" in getattr(item, "fixturenames", ())}


def selected(item: pytest.Item) -> Selected | None:
    """What a test judges; None if it is none of ours."""
    params = item.callspec.params if hasattr(item, "callspec") else {}
    if CASE not in params:
        return None
    return Selected(
        case=params[CASE],
        check=_check_of(item) if probes_of(item) else LIVE,
        workload=params.get("spec_workload"),
        concurrency=params.get("spec_concurrency"),
    )
