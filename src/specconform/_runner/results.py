"""From a judgement to the results of a run, and the same for a stored run under today's rules."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from specconform._evidence.folder import RunFolder
from specconform._evidence.run import Arms, Selected, ServerRecord, load_name
from specconform._evidence.verdict import Finding, Result
from specconform._matrix.matrix import Case, Matrix
from specconform._runner import capacity
from specconform._verdict import known_issues
from specconform._verdict.decision import results_of, with_causes
from specconform.checks._shared.comparison import by_test
from specconform.checks._shared.contention import through_a_port_forward
from specconform.checks._shared.judgement import Judgement
from specconform.checks._shared.spec import all_checks
from specconform.engines import upstream


def versions_of(case: Case, server: ServerRecord) -> list[str]:
    """A packaged build may not know its own number, so that which the matrix installs comes first."""
    return list(filter(None, [case.engine.install, server.settings.version if server.settings else None]))


def results_for(
    matrix: Matrix,
    case: Case,
    server: ServerRecord,
    test: Selected,
    judgement: Judgement,
    earlier: Iterable[Result],
    *,
    baseline: ServerRecord | None,
) -> list[Result]:
    """`earlier` are the case's results so far."""
    versions, engine = versions_of(case, server), re.sub(r"[._-]", "", case.engine.kind or case.engine_name)

    def with_upstream(finding: Finding) -> Finding:
        if not server.settings or not finding.is_red:
            return finding
        bug = upstream.lookalike(engine, versions, case.draft.method, server.settings, test.check, finding.code)
        return finding.model_copy(update={"upstream": str(bug)}) if bug else finding

    judgement = replace(judgement, findings=tuple(map(with_upstream, judgement.findings)))
    # A run that is resumed from outside its cluster may forward only to the baseline.
    if (server.forwarded or (baseline and baseline.forwarded)) and test.check in all_checks():
        judgement = through_a_port_forward(judgement, all_checks()[test.check])
    issues = known_issues.for_test(matrix.file.known_issues, test)
    result, *warnings = results_of(judgement, test, case.checks.of(test.check), issues, versions)
    return [with_causes(result, earlier), *warnings]


def judge_evidence(matrix: Matrix, folder: RunFolder, test: Selected) -> tuple[Judgement, Arms[Any, Any]]:
    case, check = matrix.cases[test.case], all_checks()[test.check]
    arms = check.arms(folder, case.id, check.rival(matrix, case))
    # Release 0.1.0 sent every rung.
    if (why := capacity.why_skipped(matrix, test)) and load_name(*test.load) not in arms.speculative.covers:
        return Judgement("skipped", why), arms
    return replace(check.judge(arms, case, test), exercised=arms.speculative.exercised), arms


def results_of_test(matrix: Matrix, folder: RunFolder, test: Selected, earlier: Iterable[Result] = ()) -> list[Result]:
    judgement, arms = judge_evidence(matrix, folder, test)
    return results_for(
        matrix, matrix.cases[test.case], arms.server, test, judgement, earlier, baseline=arms.baseline_server
    )


def judged_again(matrix: Matrix, folder: RunFolder, stored: Iterable[Result]) -> Iterator[Result]:
    """So that a run of an earlier release has its findings, and two runs are compared under the same rules."""
    for test, result in by_test(stored).items():
        if result.level != "off" and test.case in matrix.cases:
            again = results_of_test(matrix, folder, test)[0]
            # A copy may have been thinned of the evidence that an earlier release did not compare.
            yield result if again.verdict == "error" else again
        else:
            yield result
