"""Ends the run promptly and without a traceback on what no test catches: a signal, a full disk, a damaged folder."""

import contextlib
import signal
from collections.abc import Generator
from typing import Any

import allure_commons
import pluggy
import psutil
import pytest

from specconform._base.errors import InputError
from specconform._base.wording import inert

_allure_hook = pluggy.HookimplMarker("allure")


class AbortHandler:
    def __init__(self) -> None:
        self._workers: list[psutil.Process] = []

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_newgateway(self, gateway: Any) -> None:
        pid = gateway.remote_exec("import os; channel.send(os.getpid())").receive()
        self._workers += [child for child in psutil.Process().children() if child.pid == pid]

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        """A cancelled job signals only this process, and xdist would leave its workers running for seconds."""
        for worker in self._workers if excinfo.type is KeyboardInterrupt else ():
            with contextlib.suppress(psutil.Error):
                worker.send_signal(signal.SIGINT)

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        guard = _AllureGuard(session)
        allure_commons.plugin_manager.register(guard)
        session.config.add_cleanup(lambda: allure_commons.plugin_manager.unregister(guard))

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        try:
            return (yield)
        except InputError as error:
            raise pytest.UsageError(inert(str(error))) from None
        except OSError as error:
            pytest.exit(_broke(error), pytest.ExitCode.TESTS_FAILED)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, object, None]:
        try:
            yield
        except (OSError, InputError) as error:
            session.config.get_terminal_writer().line(f"\nERROR: {_broke(error)}", red=True)
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED


class _AllureGuard:
    """Allure writes its files from inside pytest's own hooks. If it cannot, the run stops after that test."""

    def __init__(self, session: pytest.Session) -> None:
        self._session = session

    @_allure_hook(wrapper=True)
    def report_result(self) -> Generator[None, object, None]:
        try:
            yield
        except OSError as error:
            self._session.shouldfail = _broke(error)

    report_container = report_attached_data = report_attached_file = report_result


def _broke(error: Exception) -> str:
    return inert(f"the run broke: {error}; mend that, and --resume keeps what was recorded")
