"""Which findings a matrix's known issues excuse, and the entries that would excuse the others."""

import glob
import json
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from specconform._evidence.run import Selected
from specconform._evidence.verdict import Finding, Result
from specconform._matrix.codes import never_excused
from specconform._matrix.schema import KnownIssue
from specconform.checks._shared.judgement import warning

BROAD = "broad_known_issue"


def for_test(issues: Iterable[KnownIssue], test: Selected) -> list[KnownIssue]:
    return [
        issue
        for issue in issues
        if fnmatchcase(test.case, issue.case) and issue.check == test.check and issue.workload in (None, test.workload)
    ]


def excuse(result: Result, issues: Sequence[KnownIssue], versions: Sequence[str]) -> tuple[Result, list[Finding]]:
    """`versions` are the names of the engine's version. Also returns warnings about the entries themselves."""
    active = sorted((each for each in issues if _is_for(each, versions)), key=lambda each: each.finding is None)
    used = [next((issue for issue in active if _names(issue, finding)), None) for finding in result.findings]
    pairs = list(zip(result.findings, used, strict=True))
    findings = tuple(each.model_copy(update={"known_issue": issue.reason}) if issue else each for each, issue in pairs)
    result = result.model_copy(update={"findings": findings})
    unused = [issue for issue in active if not any(_names(issue, finding) for finding in findings)]
    if result.verdict == "pass":
        return result.model_copy(update={"known_issue": _reasons(unused)}), []
    if result.verdict != "fail":
        return result, []
    if not result.unexcused:
        excusing = (issue for finding, issue in pairs if issue and finding.is_red)
        result = result.model_copy(update={"known_issue": _reasons(excusing)})
    warnings = []
    if blindly := [finding for finding, issue in pairs if issue and issue.finding is None]:
        summary = f"a known issue without `finding` excuses whatever {result.check} finds, which now is "
        summary += ", ".join(finding.code for finding in blindly)
        warnings.append(warning(BROAD, summary, len(blindly), len(pairs)))
    # After a crash nothing shows whether the other findings are gone, and another workload may still have them.
    if unused and not result.workload and "fault" not in result.metrics and not result.unexcused:
        warnings.append(warning("stale_known_issue", f"no finding needs this known issue: {_reasons(unused)}"))
    for issue in (each for each in issues if each not in active):
        if lapsed := [finding.code for finding in result.unexcused if _names(issue, finding)]:
            covered = f"the known issue for {', '.join(lapsed)} covers version {', '.join(issue.version or ())}"
            warnings.append(warning("lapsed_known_issue", f"{covered}, and this is {', '.join(versions) or 'unknown'}"))
    return result, warnings


def _is_for(issue: KnownIssue, versions: Sequence[str]) -> bool:
    return issue.version is None or any(fnmatchcase(v.lower(), pattern) for v in versions for pattern in issue.version)


def _names(issue: KnownIssue, finding: Finding) -> bool:
    if finding.code in never_excused():
        return False
    return any(fnmatchcase(finding.code, pattern) for pattern in issue.finding) if issue.finding else finding.is_red


def _reasons(issues: Iterable[KnownIssue]) -> str | None:
    return "; ".join(dict.fromkeys(issue.reason for issue in issues)) or None


def entry(result: Result, finding: Finding, versions: Sequence[str]) -> str:
    """In TOML. It holds no model output, which could otherwise be read as a variable."""
    report = f"; looks like {finding.upstream.split()[0]}" if finding.upstream else ""
    keys = {
        "case": result.case,
        "check": result.check,
        "workload": result.workload,
        "finding": finding.code,
        "version": glob.escape(versions[0]).replace("$", "?") if versions else None,
        "reason": f"seen in {finding.count:,} of {finding.of:,}{report}",
    }
    lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items() if value)
    return "\n".join(["[[known_issues]]", *lines])
