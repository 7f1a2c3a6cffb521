"""Why results are not green: each cause once, however many tests it reached."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from specconform._base.wording import plural
from specconform._evidence.run import LIVE, REGRESSION
from specconform._evidence.verdict import Compared, Finding, Result
from specconform._report import names
from specconform._verdict.decision import worst_first

NEW, OLD = "new since the approved run", "also in the approved run"
_OF_A_COMPARISON = ("new_finding", "grown_finding")


@dataclass(frozen=True)
class Cause:
    status: str
    summary: str
    results: tuple[Result, ...]  # the one that `summary` is of comes first
    codes: tuple[str, ...] = ()
    history: str = ""  # how it compares with the approved run
    known_issue: str = ""
    upstream: str = ""
    effects: tuple[str, ...] = ()  # the other checks that it fails
    more: int = 0  # causes of its kind that it stands for

    @property
    def cases(self) -> list[str]:
        return list(dict.fromkeys(result.case for result in self.results))

    @property
    def tests(self) -> str:
        if len(tests := dict.fromkeys(map(names.name_of, self.results))) == 1:
            return next(iter(tests))
        return ", ".join(dict.fromkeys(result.check for result in self.results))

    @property
    def where(self) -> str:
        return names.cases_text(self.cases)

    @property
    def sentence(self) -> str:
        more = f" (and {plural(self.more, 'other')} like it)" if self.more else ""
        known = f" (known issue: {self.known_issue})" if self.known_issue else ""
        return f"{self.summary}{more}{known}" + (f". This also fails {', '.join(self.effects)}" if self.effects else "")

    @property
    def line(self) -> str:
        codes, history = f"[{', '.join(self.codes)}] " * bool(self.codes), f" ({self.history})" * bool(self.history)
        return f"{codes}{self.sentence}{history}" + (f". Looks like {self.upstream}" if self.upstream else "")


def of(results: Iterable[Result]) -> list[Cause]:
    """The worst first. Give it every result of their cases, so that it sees their effects and their comparison."""
    results = worst_first(results)
    cases: dict[str, list[Result]] = {}
    for result in results:
        cases.setdefault(result.case, []).append(result)
    found = (cause for result in results for cause in _causes(result, cases[result.case]))
    causes = merged(found, lambda cause: (cause.status, cause.line))
    return sorted(causes, key=lambda cause: (cause.status not in names.RED, cause.history == OLD))


def merged(causes: Iterable[Cause], key: Callable[[Cause], Hashable]) -> list[Cause]:
    alike: dict[Hashable, list[Cause]] = {}
    for cause in causes:
        alike.setdefault(key(cause), []).append(cause)
    return [
        replace(
            own[0],
            results=tuple(result for each in own for result in each.results),
            codes=tuple(dict.fromkeys(code for each in own for code in each.codes)),
            more=len({each.summary for each in own}) - 1,
        )
        for own in alike.values()
    ]


def with_each_upstream_once(causes: Iterable[Cause]) -> Iterator[Cause]:
    told = set()
    for cause in causes:
        yield replace(cause, upstream=f"{cause.upstream.split()[0]} too") if cause.upstream in told else cause
        told |= {cause.upstream} - {""}


def _causes(result: Result, case: Sequence[Result]) -> Iterator[Cause]:
    status = names.status_of(result)
    if result.stale:
        yield Cause("stale", f"passes now; remove the known issue: {result.known_issue}", (result,))
    elif result.troubled and (result.verdict != "fail" or not result.findings):
        yield Cause(status, result.summary, (result,))
    elif result.troubled:
        alone = len(result.findings) == 1 and not result.follows
        # What the baseline has too is a result of its own, and what follows from a cause is shown with it.
        for finding in (f for f in result.findings if alone or (f.is_red and (f.known_issue or not f.caused_by))):
            if result.check == REGRESSION and result.blocks and _is_shown_elsewhere(finding, result, case):
                continue
            effects = (other.check for other in case if any(f.caused_by == finding.code for f in other.unexcused))
            summary = result.summary if alone else finding.summary
            yield Cause(
                "known" if finding.known_issue else status,
                summary if result.check == REGRESSION or status == "warn" else _counted(summary, finding),
                (result,),
                (finding.code,),
                _history(finding, result, case) if result.blocks and not finding.known_issue else "",
                finding.known_issue or "",
                "" if finding.known_issue else finding.upstream or "",
                tuple(dict.fromkeys(effects)),
            )


def _counted(summary: str, finding: Finding) -> str:
    said = re.search(rf"\b{finding.count} of\b", summary.replace(",", ""))
    return summary if said or finding.of == 1 else f"{summary} ({_tally(finding)})"


def _tally(finding: Finding) -> str:
    return f"{finding.count:,} of {finding.of:,}"


def _history(finding: Finding, result: Result, case: Sequence[Result]) -> str:
    comparison = next((each for each in case if each.check == REGRESSION and "tests_compared" in each.metrics), None)
    if comparison is None or result.check in (LIVE, REGRESSION):
        return ""
    for row in (row for row in comparison.compared or () if _is_about(row, finding, result)):
        known = {"none": NEW, "not judged": "not judged in the approved run"}
        return known.get(str(row.approved), f"grown from {row.approved} to {row.now}")
    return OLD


def _is_shown_elsewhere(finding: Finding, comparison: Result, case: Sequence[Result]) -> bool:
    """Whether all that is new or has grown blocks under its own check too, which then says so."""
    rows = [row for row in comparison.compared or () if row.status == "fail" and isinstance(row.now, str)]
    rows = [row for row in rows if row.metric != "verdict"]
    shown = [(own, each) for each in case if each.blocks for own in each.unexcused if not own.caused_by]
    about = (any(_is_about(row, *pair) for pair in shown) for row in rows)
    return finding.code in _OF_A_COMPARISON and bool(rows) and all(about)


def _is_about(row: Compared, finding: Finding, result: Result) -> bool:
    """The baseline may have a finding of the same code, with a count of its own."""
    place = result.check, result.workload, result.test.concurrency, finding.code
    counts_it = row.now == _tally(finding) or str(row.now).endswith("tokens")
    return (row.check, row.workload, row.concurrency, row.metric) == place and counts_it
