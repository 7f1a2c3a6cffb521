"""The fixtures of the conformance tests. A test never boots a server: it names the evidence that it needs."""

import functools
from collections.abc import Callable
from typing import Any

import pytest

from specconform._checks.judgement import Judgement
from specconform._evidence.run import Arms
from specconform._matrix.matrix import Case
from specconform._plugin import activate
from specconform._plugin.worker import Worker
from specconform._probes import PROBES


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    if not hasattr(config.option, "spec_matrix"):
        raise pytest.UsageError("specconform is not installed in this environment: run `pip install .` first")
    activate(config)


def _worker(request: pytest.FixtureRequest) -> Worker:
    worker = request.config.pluginmanager.get_plugin("specconform-worker")
    assert isinstance(worker, Worker)
    return worker


@pytest.fixture
def case(request: pytest.FixtureRequest, spec_case: str) -> Case:
    """One engine, model and draft of the matrix, with its limits."""
    return _worker(request).matrix.cases[spec_case]


@pytest.fixture
def conform(request: pytest.FixtureRequest) -> Callable[[Judgement], None]:
    """Puts a judgement into the verdict and the report, and fails the test if it blocks a deploy."""
    return functools.partial(_worker(request).conform, request.node)


def _evidence_of(probe: str) -> object:
    def evidence(request: pytest.FixtureRequest) -> Arms[Any, Any]:
        """What this probe recorded, on the case's server and on its baseline."""
        return _worker(request).evidence(request.node, probe)

    return pytest.fixture(evidence)


# identity_evidence, cold_start_evidence and so on.
globals().update({f"{probe}_evidence": _evidence_of(probe) for probe in PROBES})
