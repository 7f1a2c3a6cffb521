"""What a replay cannot judge again, and so takes over from the stored verdict."""

from collections.abc import Sequence

from specconform._evidence.run import LIVE, REGRESSION, Selected
from specconform._evidence.verdict import Compared, Finding, Result, Verdict

TEST_NAME = "test"  # the metric by which a replay knows a paired test that it has judged again
# Stored verdicts are recognised by this sentence, so it must not change.
FAILED_OUTSIDE = "a test failed outside the checks; see pytest's output"
OWN_TESTS_UNRUN = "the run has tests of your own; finish it with specconform run --resume"


def kept_results(tests: Sequence[Selected], verdict: Verdict | None, *, compared: bool) -> list[Result]:
    """A user's own tests leave no evidence, and a comparison needs the approved run. Their failures are kept."""
    checks = (LIVE,) if compared else (LIVE, REGRESSION)
    results = [result for result in (verdict.results if verdict else ()) if result.check in checks]
    results += not_run([test for test in tests if test.check in checks], results)
    return [_with_findings(result) for result in results if result.check == LIVE or result.blocks]


def _with_findings(result: Result) -> Result:
    """Release 0.1.0 stored none, and every failure has at least one."""
    if result.verdict != "fail" or result.findings:
        return result
    codes = [_code_of(row) for row in result.compared or () if row.status == "fail"]
    codes = codes or ["user_test" if result.check == LIVE else "missing_case"]
    findings = tuple(Finding(code=code, summary=result.summary) for code in dict.fromkeys(codes))
    return result.model_copy(update={"findings": findings})


def _code_of(row: Compared) -> str:
    if not isinstance(row.now, str):
        return f"drop.{row.check}"
    return "missing_test" if row.now in ("missing", "off", "skipped", "unsupported") else "new_finding"


def failed_outside_the_checks(verdict: Verdict | None) -> bool:
    """Whether all that made it red was a test of the user's that asks for no server."""
    return bool(verdict and verdict.summary.startswith(FAILED_OUTSIDE) and not any(r.blocks for r in verdict.results))


def not_run(tests: Sequence[Selected], results: Sequence[Result]) -> list[Result]:
    judged = {result.test for result in results}
    return [
        Result(**test.model_dump(), verdict="error", level="gate", summary="the run ended before this test")
        for test in tests
        if test not in judged
    ]
