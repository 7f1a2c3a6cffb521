"""The fixtures of the conformance tests.

Each test runs once for every engine, quant and draft of the matrix. The first test of an engine and quant boots each
draft's server and then their baseline, once each. All the tests then judge the evidence that was recorded.
"""

import functools
from collections.abc import Callable

import pytest

from specconform._matrix.matrix import Case
from specconform._matrix.schema import Draft, EngineSettings, Model
from specconform._plugin import activate
from specconform._plugin.paired import worker_of


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    if not hasattr(config.option, "spec_matrix"):
        raise pytest.UsageError("specconform is not installed in this environment: run `pip install .` first")
    activate(config)


@pytest.fixture
def case(request: pytest.FixtureRequest, spec_case: str) -> Case:
    """Parametrized over the matrix. Its id, such as `vllm-fp8-mtp-k3`, names the engine, the quant, the draft and k."""
    found: Case = worker_of(request).executor.cases[spec_case]
    return found


@pytest.fixture
def engine(case: Case) -> EngineSettings:
    """Each `[engines.*]` table of the matrix."""
    return case.engine


@pytest.fixture
def quant(case: Case) -> Model:
    """Each `[models.*]` table that runs on that engine."""
    return case.model


@pytest.fixture
def draft(case: Case) -> Draft:
    """Each `[drafts.*]` table that fits both, once for each value of its k."""
    return case.draft.model_copy(update={"k": [case.k]})


@pytest.fixture
def require(request: pytest.FixtureRequest, engine: EngineSettings, quant: Model, draft: Draft) -> Callable[..., None]:
    """Boots that combination unless it is recorded already. Call it with what must hold, by finding code.

    Any test also fails if the server does not boot, crashes, hangs or fails a request, or if evidence is missing.
    """
    worker_of(request).record(request.node)
    return functools.partial(worker_of(request).require, request.node)
