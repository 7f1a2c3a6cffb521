"""From judgements to results, and from results to the verdict of a run."""

import math
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Literal

from specconform._base.wording import plural
from specconform._evidence.run import Selected
from specconform._evidence.verdict import Finding, Result
from specconform._matrix import codes
from specconform._matrix.checks import CheckSettings
from specconform._matrix.schema import KnownIssue
from specconform._verdict import known_issues
from specconform.checks._shared.judgement import Judgement
from specconform.checks._shared.spec import all_checks

Decision = tuple[Literal["pass", "fail", "inconclusive", "error"], str]
_FEWEST_OUTPUTS = 3  # a rarer fault would hardly reach another check's few requests


def results_of(
    judgement: Judgement,
    test: Selected,
    limits: CheckSettings,
    issues: Sequence[KnownIssue] = (),
    versions: Sequence[str] = (),
) -> list[Result]:
    """The check's own result, then one at the level `warn` for each warning and each finding in both arms."""
    verdict, summary, seen = judgement.verdict, judgement.summary, judgement.detection_limit
    if verdict == "unsupported" and limits.model_fields_set - {"level"}:
        verdict, summary = "inconclusive", f"the matrix sets limits for this check, but {summary}"
    result = Result(
        case=test.case,
        check=test.check,
        workload=test.workload,
        concurrency=test.concurrency or judgement.concurrency,
        verdict=verdict,
        level="warn" if judgement.advisory and limits.level == "gate" else limits.level,
        summary=summary,
        metrics=judgement.metrics | ({"smallest_fault": seen} if verdict == "pass" and seen else {}),
        findings=judgement.findings,
        details=judgement.details or None,
        exercised=judgement.exercised,
        left_out=judgement.left_out or None,
        unclear=judgement.unclear if verdict == "fail" else None,
        compared=judgement.compared,
        changes=judgement.changes,
    )
    result, about_issues = known_issues.excuse(result, issues, versions)
    unclear = judgement.unclear
    if result.excused and judgement.unfinished and all(each.code != known_issues.BROAD for each in about_issues):
        unjudged = f"the excused fault ended the check, so nothing else that it looks for was judged: {summary}"
        if all_checks()[test.check].indispensable:
            unclear = unjudged
        else:
            about_issues.append(Finding(code="unfinished_check", summary=unjudged, count=1, of=1))
    if result.excused and unclear:
        result = result.model_copy(update={"verdict": "inconclusive", "summary": unclear, "known_issue": None})
    narrow = "\n\n".join(known_issues.entry(result, each, versions) for each in result.findings if each.known_issue)

    def warning(finding: Finding) -> Result:
        own = "the engine's own, as the baseline has it too: " if finding.arm == "both" else ""
        details = f"These entries excuse no more than that:\n\n{narrow}" if finding.code == known_issues.BROAD else None
        fields = {"verdict": "fail", "level": "warn", "summary": own + finding.summary, "findings": (finding,)}
        cleared = dict.fromkeys(("known_issue", "exercised", "left_out", "unclear", "compared", "changes"))
        return result.model_copy(update=fields | {"metrics": {}, "details": details} | cleared)

    in_both = (finding for finding in result.findings if not finding.is_red)
    return [result, *map(warning, (*in_both, *judgement.warnings, *about_issues))]


def settle_known_issues(results: Sequence[Result]) -> list[Result]:
    """An issue that covers several workloads is stale only when none of them fails any more."""
    alive = {(r.case, r.check, finding.known_issue) for r in results for finding in r.findings if finding.known_issue}
    return [
        result.model_copy(update={"known_issue": None})
        if result.stale
        and result.workload
        and any(each[:2] == (result.case, result.check) and each[2] in str(result.known_issue) for each in alive)
        else result
        for result in results
    ]


def worst_first(results: Iterable[Result]) -> list[Result]:
    def rank(result: Result) -> tuple[bool, bool, tuple[float, int]]:
        findings = result.unexcused or result.findings
        worst = min((codes.rank(result.check, each.code) for each in findings), default=(math.inf, 1))
        return not result.blocks, result.follows, worst

    return sorted(results, key=rank)


def decide(results: Sequence[Result], cases: Sequence[str]) -> Decision:
    if not cases:
        return "error", "no test was selected"
    for verdict, wording in (("fail", "failed"), ("error", "could not run"), ("inconclusive", "lacked evidence")):
        if blocking := [result for result in results if result.blocks and result.verdict == verdict]:
            where = plural(len({result.case for result in blocking}), "case")
            checks = dict.fromkeys(result.check for result in worst_first(blocking) if not result.follows)
            following = dict.fromkeys(result.check for result in blocking if result.check not in checks)
            also = f"; the same cause also fails {', '.join(following)}" if following else ""
            return verdict, f"{', '.join(checks)} {wording} in {where}{also}"  # type: ignore[return-value]
    # A user's own tests and checks can block a deploy, but do not show that the server speculated.
    proving = {name for name, check in all_checks().items() if check.shows_speculation}
    ran = [result for result in results if result.verdict in ("pass", "fail") and result.check in proving]
    judged = {result.case for result in ran if result.level == "gate"}
    if unjudged := [case for case in cases if case not in judged]:
        return "inconclusive", f"no gated check ran for {', '.join(unjudged)}"
    summary = f"{plural(len(cases), 'case')} passed"
    if excused := sum(result.excused for result in results):
        summary += f", with {plural(excused, 'failure')} excused as known"
    if warnings := sum(result.level == "warn" and result.troubled for result in results):
        summary += f", with {plural(warnings, 'warning')}"
    return "pass", summary


def with_causes(result: Result, earlier: Iterable[Result]) -> Result:
    """Marks the findings that an `earlier` result of the case explains. They still fail unless they are excused."""
    blocking = (each for other in earlier if other.blocks for each in other.unexcused)
    found = {each.code for each in blocking if each.count >= _FEWEST_OUTPUTS}

    def explained(finding: Finding) -> Finding:
        for cause, effects in all_checks()[result.check].explained_by.items():
            if cause in found and any(fnmatchcase(finding.code, each) for each in effects):
                return finding.model_copy(update={"caused_by": cause})
        return finding

    return result.model_copy(update={"findings": tuple(explained(f) if f.is_red else f for f in result.findings)})
