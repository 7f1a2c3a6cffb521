"""What the operator can do next, each with its command."""

import shlex
from collections.abc import Iterator
from pathlib import PurePath

from specconform._evidence.run import LIVE, REGRESSION
from specconform._report import causes
from specconform._report.brief import Brief
from specconform.checks._shared.reporting import FinishedRun


def of(run: FinishedRun, lead: Brief, folder: str) -> Iterator[tuple[str, str]]:
    """`folder` is the run folder as a shell should read it. The step that we recommend comes last."""
    verdict, report = run.verdict, f"specconform report {folder}"
    failures = [cause for cause in lead.blocking if cause.status == "fail" and cause.codes]
    if any(result.blocks and result.unexcused and result.check not in (LIVE, REGRESSION) for result in verdict.results):
        yield "To accept these findings", f"specconform suggest --known-issues {folder}"
    blocking = (each for result in verdict.results if result.blocks for each in result.unexcused)
    if path := next((each.bug_report for each in blocking if each.bug_report), None):
        yield "Bug reports, ready to paste upstream", f"{folder}/{PurePath(path).parent}"
    if verdict.verdict == "pass":
        yield "For the report", report
        if verdict.selection.partial:
            yield "Next, run the whole matrix", f"specconform run --matrix {shlex.quote(str(run.matrix.source.path))}"
        else:
            yield "Next, keep this run, and gate the next upgrade on it", f"specconform run --against {folder}"
    elif not verdict.finished and not verdict.replayed and verdict.results and not failures:
        yield "For the report", report
        yield "Next, finish the run", f"specconform run --resume {folder}"
    elif not verdict.results:
        yield "Next, see what the matrix has", f"specconform plan --matrix {shlex.quote(str(run.matrix.source.path))}"
    elif new := next((cause for cause in failures if cause.history == causes.NEW), None):
        yield "For the report", report
        search = f"specconform bisect --vary NAME OLD ... NEW --finding {shlex.quote(new.codes[0])}"
        yield "Next, find the build that broke it", search
    else:
        yield "Next, read the evidence in the report", report
