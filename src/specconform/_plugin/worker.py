"""Turns the executor's results into pytest outcomes."""

from collections.abc import Generator, Mapping, Sequence
from typing import Any

import allure
import pytest

from specconform._base.errors import SetupError, SpecconformError
from specconform._base.wording import inert
from specconform._evidence.run import LIVE, REGRESSION, Selected
from specconform._evidence.verdict import Finding, Result
from specconform._plugin import OPTIONS, annotate, items
from specconform._plugin.items import selected
from specconform._plugin.paired import paired_functions
from specconform._probing.job import PairedFunction
from specconform._probing.user_code import Pair
from specconform._report import names
from specconform._runner import bug_reports, repeat
from specconform._runner.context import RunContext
from specconform._runner.executor import Executor
from specconform._runner.options import Options
from specconform._runner.replay import TEST_NAME

_attach: Any = allure.attach
REFUSAL = pytest.StashKey[str]()
_RESULTS = pytest.StashKey[list[Result]]()
# These say where a run is stored and what it selects, or are in its manifest. Any other option shapes a test.
_NOT_REPEATED = ("matrix", "out", "replay", "resume", "against", "shard", "like")


class NoVerdict(Exception):
    """Not an assertion, so Allure shows the test as broken and not as failed."""

    __module__ = "builtins"  # reports print the name without a path


class ServerFailed(AssertionError):
    """The speculative server failed a request of a paired function."""


class Worker:
    def __init__(self, context: RunContext, options: Options, *, workers: int) -> None:
        self.executor = Executor(context, options, workers=workers)
        self._context, self._options, self._workers = context, options, workers

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        tests = {item: test for item in session.items if (test := selected(item))}
        paired: dict[str, list[PairedFunction]] = {}
        for item, test in tests.items():
            own = paired.setdefault(test.case, [])
            own += (each for each in (paired_functions(item) if test.check == LIVE else ()) if each not in own)
        self.executor.select(tests.values(), paired)
        if self.executor.refusal and not self._workers:  # among workers, each test says it
            session.config.stash[REFUSAL] = self.executor.refusal
            raise pytest.UsageError(inert(self.executor.refusal))

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self.executor.close()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item, nextitem: pytest.Item | None) -> Generator[None, None, None]:
        """A group with only live tests would otherwise hold its server, and its GPU, until the run ends."""
        try:
            yield
        finally:
            if (group := self._group_name(item)) != self._group_name(nextitem):
                self.executor.close(group)

    def _group_name(self, item: pytest.Item | None) -> str:
        test = selected(item) if item else None
        return self.executor.cases[test.case].group if test else ""

    def pair(self, case_id: str, function: PairedFunction) -> Pair[Any]:
        if isinstance(found := self.executor.pair(case_id, function), Pair):
            return found
        raise (ServerFailed if found.verdict == "fail" else SetupError)(f"{found.summary}\n{found.details}".strip())

    def record(self, item: pytest.Item) -> None:
        """In a test's set-up, so that the time of the boots is not counted as the test's own."""
        if (test := selected(item)) and test.check != REGRESSION:
            self.executor.record(test.case)

    def require(self, item: pytest.Item, properties: Mapping[str, str]) -> None:
        """Any red finding fails the test. `properties` only name what it breaks."""
        __tracebackhide__ = True
        test = selected(item)
        assert test
        results, arms = self.executor.judge(test)
        if results[0].findings or results[0].troubled:
            command = self._repeat(item, test)
            results = self._attached(bug_reports.write(self._context, results, arms, command, properties))
        if results[0].verdict in ("fail", "inconclusive"):
            details = "\n".join(filter(None, [results[0].details, f"{repeat.LEAD}{command}"]))
            results[0] = results[0].model_copy(update={"details": details})
        item.stash[_RESULTS], result = results, results[0]
        annotate.describe(self.executor.cases[test.case], results, arms, self._context.folder)
        broken = [f"Violated: {properties[each.code]}" for each in result.unexcused if each.code in properties]
        summary, *rest = names.explanation(result)
        message = inert("\n".join(filter(None, [summary, *dict.fromkeys(broken), *rest])))
        if result.blocks:
            raise AssertionError(message) if result.verdict == "fail" else NoVerdict(f"{result.verdict}: {message}")
        if result.troubled:
            why = f"known issue ({result.known_issue})" if result.excused else "warning"
            pytest.xfail(inert(f"{why}: {result.summary}"))
        if result.verdict != "pass":
            pytest.skip(inert(f"{result.verdict}: {result.summary}"))

    def _repeat(self, item: pytest.Item, test: Selected) -> str:
        given = {name: item.config.getoption(f"spec_{name}") for name in OPTIONS if name not in _NOT_REPEATED}
        others = [f"--{name}={value}" for name, value in given.items() if value is not None]
        others += ["--against", str(self._options.against)] if test.check == REGRESSION else []
        # The parameters of a user's own test may hold characters that -k cannot read.
        keyword = repeat.keyword_of(test, items.function_of(item)) if test.check == LIVE else item.name
        return repeat.command(self._context.folder, test, keyword, others)

    def _attached(self, results: Sequence[Result]) -> list[Result]:
        for finding in (each for each in results[0].findings if each.bug_report):
            name = f"bug report: {finding.code}" + (" (without speculation too)" if finding.arm == "both" else "")
            # As plain text, so that it is copied as Markdown and never rendered.
            _attach.file(self._context.folder.path / str(finding.bug_report), name, "text/plain", "md")
        return list(results)

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if test := selected(item):
            annotate.label(self.executor.cases[test.case], test)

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
            plain = results or isinstance(call.excinfo.value, SpecconformError | ServerFailed)
            report.longrepr = inert(
                self._context.folder.redactor.text(str(call.excinfo.value if plain else report.longrepr))
            )
        item.stash[_RESULTS] = []
        if not results and (call.when == "call" or not report.passed):
            results = self.executor.keep([_result_without_judgement(item, test, call, report)])
            if results[0].findings:
                command = self._repeat(item, test)
                results = self._attached(bug_reports.write(self._context, results, None, command))
        # xdist carries a report's extra attributes to the controller.
        report.specconform_results = [result.model_dump() for result in results]  # type: ignore[attr-defined]
        return report


def _result_without_judgement(
    item: pytest.Item, test: Selected, call: pytest.CallInfo[None], report: pytest.TestReport
) -> Result:
    """For a user's own test, or for one of ours that broke before it judged anything."""
    error, verdict = call.excinfo.value if call.excinfo else None, "error"
    known = isinstance(error, SpecconformError | ServerFailed)
    cause = (
        f": {(str(error) if known else call.excinfo.exconly(tryshort=True)).splitlines()[0]}" if call.excinfo else ""
    )
    if test.check == LIVE and (isinstance(error, ServerFailed) or not (report.failed and call.when == "setup")):
        verdict = {"passed": "pass", "failed": "fail", "skipped": "skipped"}[report.outcome]
    summary = items.function_of(item) + cause
    findings = (Finding(code="user_test", summary=summary),) if verdict == "fail" else ()
    metrics = {TEST_NAME: items.name_of(item)} if paired_functions(item) else {}
    fields = {"verdict": verdict, "level": "gate", "summary": summary, "findings": findings, "metrics": metrics}
    return Result.model_validate(test.model_dump() | fields)
