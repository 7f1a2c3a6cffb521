"""From judgements to results, and from results to the verdict of a run."""

from collections.abc import Sequence
from typing import Literal

from specconform._base.wording import plural
from specconform._checks.judgement import Judgement
from specconform._evidence.run import LIVE, Selected
from specconform._evidence.verdict import Result
from specconform._matrix.limits import Limits

Decision = tuple[Literal["pass", "fail", "inconclusive", "error"], str]


def results_of(judgement: Judgement, test: Selected, limits: Limits, known_issue: str | None) -> list[Result]:
    """The check's own result, then one at the level `warn` for each of its warnings."""
    verdict, summary, seen = judgement.verdict, judgement.summary, judgement.smallest_fault
    if verdict == "unsupported" and limits.set_by_user:
        verdict, summary = "inconclusive", f"the matrix sets limits for this check, but {summary}"
    result = Result(
        case=test.case,
        check=test.check,
        workload=test.workload,
        concurrency=test.concurrency or judgement.concurrency,
        verdict=verdict,
        level="warn" if judgement.advisory and limits.level == "gate" else limits.level,
        summary=summary,
        figures=judgement.figures | ({"smallest_fault": seen} if verdict == "pass" and seen else {}),
        details=judgement.details or None,
        known_issue=known_issue if verdict in ("pass", "fail") and judgement.excusable else None,
    )
    warning: dict[str, object] = {
        "verdict": "fail",
        "level": "warn",
        "figures": {},
        "details": None,
        "known_issue": None,
    }
    return [result, *(result.model_copy(update=warning | {"summary": text}) for text in judgement.warnings)]


def settle_known_issues(results: Sequence[Result]) -> list[Result]:
    """An issue that covers several workloads is stale only when none of them fails any more."""
    alive = {(result.case, result.check, result.known_issue) for result in results if result.excused}
    return [
        result.model_copy(update={"known_issue": None})
        if result.stale and (result.case, result.check, result.known_issue) in alive
        else result
        for result in results
    ]


def decide(results: Sequence[Result], cases: Sequence[str]) -> Decision:
    if not cases:
        return "error", "no test was selected"
    for verdict, wording in (("fail", "failed"), ("error", "could not run"), ("inconclusive", "lacked evidence")):
        if blocking := [result for result in results if result.blocks and result.verdict == verdict]:
            where = plural(len({result.case for result in blocking}), "case")
            checks = ", ".join(dict.fromkeys(result.check for result in blocking))
            return verdict, f"{checks} {wording} in {where}"  # type: ignore[return-value]
    # A user's own tests can block a deploy, but do not show that the server speculated.
    ran = [result for result in results if result.verdict in ("pass", "fail") and result.check != LIVE]
    judged = {result.case for result in ran if result.level == "gate"}
    if unjudged := [case for case in cases if case not in judged]:
        return "inconclusive", f"no gated check ran for {', '.join(unjudged)}"
    summary = f"{plural(len(cases), 'case')} passed"
    if excused := sum(result.excused for result in results):
        summary += f", with {plural(excused, 'failure')} excused as known"
    if warnings := sum(result.level == "warn" and result.troubled for result in results):
        summary += f", with {plural(warnings, 'warning')}"
    return "pass", summary
