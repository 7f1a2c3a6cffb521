"""A full disk or a damaged run folder that is met outside any test ends the run with a message, not a traceback."""

from collections.abc import Generator

import pytest

from specconform._base.errors import InputError
from specconform._base.wording import inert


class Mishaps:
    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        try:
            return (yield)
        except InputError as error:
            raise pytest.UsageError(inert(str(error))) from None
        except OSError as error:
            pytest.exit(_broke(error), pytest.ExitCode.TESTS_FAILED)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        """Allure writes each result once its test has ended."""
        try:
            return (yield)
        except OSError as error:
            pytest.exit(_broke(error), pytest.ExitCode.TESTS_FAILED)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, object, None]:
        try:
            yield
        except (OSError, InputError) as error:
            session.config.get_terminal_writer().line(f"\nERROR: {_broke(error)}", red=True)
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED


def _broke(error: Exception) -> str:
    return inert(f"the run broke: {error}; mend that, and --resume keeps what was recorded")
