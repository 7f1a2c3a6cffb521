"""What a verdict must add to its summary, because the reader would otherwise take it for more than it is."""

from collections.abc import Iterator, Sequence

from specconform._checks.regression.side import by_test
from specconform._evidence.verdict import Result, Verdict


def of_approved_run(approved: Verdict, results: Sequence[Result] = ()) -> Iterator[str]:
    if approved.verdict != "pass":
        yield f"the approved run was red itself (its verdict is {approved.verdict})"
    if approved.selection.partial:
        then = by_test(approved.results)
        judged = (test for test, result in by_test(results).items() if result.level != "off")
        lacking = ", ".join(dict.fromkeys(test.check for test in judged if test not in then))
        yield "the approved run was partial" + (f", so tests of {lacking} were not compared" if lacking else "")


def of_idle_resume(started: str) -> str:
    return f"no server was tested, so this only judges the stored evidence of the run that began {started}"


KEPT_COMPARISON = "regression keeps its stored result; give --against to compare again"
