"""From a judgement to the results of a run, and the same for a stored run under today's rules."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from specconform._checks import causes, known_issues
from specconform._checks.judgement import Judgement
from specconform._checks.registry import JUDGES
from specconform._checks.regression.side import by_test
from specconform._checks.verdict import results_of
from specconform._engines import upstream
from specconform._evidence.run import Selected, ServerRecord
from specconform._evidence.verdict import Finding, Result
from specconform._matrix.matrix import Case, Matrix
from specconform._probes import PROBES
from specconform._runner.folder import RunFolder


def versions_of(case: Case, server: ServerRecord) -> list[str]:
    """A packaged build may not know its own number, so that which the matrix installs comes first."""
    return list(filter(None, [case.engine.install, server.settings.version if server.settings else None]))


def results_for(
    matrix: Matrix, case: Case, server: ServerRecord, test: Selected, judgement: Judgement, earlier: Iterable[Result]
) -> list[Result]:
    """`earlier` are the case's results so far."""
    versions, engine = versions_of(case, server), re.sub(r"[._-]", "", case.engine.kind or case.engine_name)

    def with_upstream(finding: Finding) -> Finding:
        if not server.settings or not finding.is_red:
            return finding
        bug = upstream.lookalike(engine, versions, case.draft.method, server.settings, test.check, finding.code)
        return finding.model_copy(update={"upstream": str(bug)}) if bug else finding

    judgement = replace(judgement, findings=tuple(map(with_upstream, judgement.findings)))
    issues = known_issues.for_test(matrix.file.known_issues, test)
    result, *warnings = results_of(judgement, test, case.checks.of(test.check), issues, versions)
    return [causes.explain(result, earlier), *warnings]


def judge(matrix: Matrix, folder: RunFolder, test: Selected, earlier: Iterable[Result] = ()) -> Result:
    """The check's own result, without its warnings."""
    case = matrix.cases[test.case]
    rival = matrix.rival(case) if test.check == "speedup" else None
    arms = folder.arms(case.id, PROBES[test.check], rival.id if rival else None)
    return results_for(matrix, case, arms.server, test, JUDGES[test.check](arms, case, test), earlier)[0]


def judged_again(matrix: Matrix, folder: RunFolder, stored: Iterable[Result]) -> Iterator[Result]:
    """So that a run of an earlier release has its findings, and two runs are compared under the same rules."""
    for test, result in by_test(stored).items():
        if result.level != "off" and test.case in matrix.cases:
            again = judge(matrix, folder, test)
            # A copy may have been thinned of the evidence that an earlier release did not compare.
            yield result if again.verdict == "error" else again
        else:
            yield result
