"""Gathers the results of every worker into the verdict and the exit status."""

import shutil
from collections.abc import Generator
from typing import Any

import pytest

from specconform._base.wording import inert
from specconform._evidence.verdict import Result
from specconform._plugin.worker import REFUSAL
from specconform._report import terminal
from specconform._runner.replay import FAILED_OUTSIDE
from specconform._runner.run import Run
from specconform._runner.validation import certain_failures, notes_of_checks
from specconform.checks._shared.reporting import FinishedRun

_DEFAULT_REPORT_CHARACTERS = "fE"
_TROUBLE = {
    pytest.ExitCode.INTERRUPTED: "the run was interrupted",
    pytest.ExitCode.INTERNAL_ERROR: "pytest had an internal error",
    pytest.ExitCode.USAGE_ERROR: "pytest was given a wrong option or path",
}


class Controller:
    def __init__(self, run: Run, users_allure_dir: str | None) -> None:
        self._run = run
        self._users_allure_dir = users_allure_dir
        self._results: list[Result] = []
        self._whole: FinishedRun | None = None

    def pytest_report_header(self) -> list[str]:
        matrix, resumed = self._run.matrix, self._run.options.resumed
        return [
            f"matrix: {matrix.source.path} ({matrix.file.profile} profile, on {matrix.file.device})",
            f"run folder: {self._run.folder.path}",
            *([inert(self._run.folder.redactor.text(str(resumed)))] if resumed else ()),
            *(f"note: {note}" for note in notes_of_checks(matrix)),
            *certain_failures(matrix),
        ]

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["specconform_folder"] = str(self._run.folder.path)
        if resumed := self._run.options.resumed:
            node.workerinput["specconform_resumed"] = resumed.model_dump_json()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._results += map(Result.model_validate, getattr(report, "specconform_results", ()))

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        folder = self._run.folder
        trouble = _TROUBLE.get(pytest.ExitCode(session.exitstatus)) if session.exitstatus in _TROUBLE else None
        if session.exitstatus == pytest.ExitCode.TESTS_FAILED and not any(result.blocks for result in self._results):
            trouble = FAILED_OUTSIDE
        trouble = session.config.stash.get(REFUSAL, trouble)
        self._whole = self._run.finish(self._results, folder.selection() if session.testscollected else [], trouble)
        folder.mask_allure_results()
        if self._users_allure_dir:
            shutil.copytree(folder.allure_results, self._users_allure_dir, dirs_exist_ok=True)
        if self._whole.verdict.verdict != "pass" and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    @pytest.hookimpl(tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        """Pytest's list of failures is left out, unless it was asked for or would name one that our summary lacks."""
        failures = [*terminalreporter.stats.get("failed", ()), *terminalreporter.stats.get("error", ())]
        ours = all(getattr(report, "specconform_results", None) for report in failures)
        if self._whole and ours and terminalreporter.config.option.reportchars == _DEFAULT_REPORT_CHARACTERS:
            terminalreporter.reportchars = ""

    @pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_sessionfinish")
    def pytest_last_of_all(self, session: pytest.Session) -> Generator[None, None, None]:
        """After pytest's own last line, so that the output ends with the verdict and the next step."""
        yield
        reporter = session.config.pluginmanager.get_plugin("terminalreporter")
        if self._whole and reporter and not reporter.no_summary:
            reporter.section("specconform")
            colour = session.config.get_terminal_writer().hasmarkup
            reporter.write(terminal.render(self._whole, self._run.folder.path, colour), flush=True)
