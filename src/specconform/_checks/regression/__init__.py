"""A case is no worse than it was in the approved run."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from specconform._base.wording import plural, size
from specconform._checks.finding import Finding
from specconform._checks.regression import changes, measures
from specconform._checks.regression.measures import Measure
from specconform._checks.regression.side import Side, label_of, name_of
from specconform._evidence.run import Selected
from specconform._evidence.verdict import Compared, Figures, Result, Status
from specconform._matrix.limits import RegressionLimits

_IN_SUMMARY = 3
_CAN_FAIL = ("accept_length", "tokens_per_step", "speedup")
_LARGE = 2  # times max_drop
# One boot's clocks can tip these either way. Their figures are compared all the same.
_TIMED = ("cold_start", "speedup")


@dataclass(frozen=True)
class BothRuns:
    approved: Side | None
    now: Side | None
    limits: RegressionLimits
    narrowed: bool = False  # tests were picked by name, so a check with no result at all was left out on purpose


@dataclass(frozen=True)
class Comparison(Finding):
    compared: tuple[Compared, ...] = ()
    changes: tuple[str, ...] = ()


@dataclass
class _Notes:
    rows: list[Compared] = field(default_factory=list)
    new_failures: dict[str, list[str]] = field(default_factory=dict)  # the tests that each cause reached
    drops: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    fixed: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    smallest: dict[str, float] = field(default_factory=dict)  # the drop in each figure that any test would show
    tests: int = 0  # that both runs judged

    @property
    def problems(self) -> list[str]:
        """A new failure has its cause under its own check, so it is only named."""
        named = {
            "newly failing": [name for names in self.new_failures.values() for name in names],
            "no longer judged": self.missing,
        }
        return [*(f"{title}: {_listed(tests)}" for title, tests in named.items() if tests), *self.drops]


def no_worse(runs: BothRuns) -> Finding:
    old, new, limits = runs.approved, runs.now, runs.limits
    if old is None:
        return Finding("skipped", "the approved run does not have this case")
    if new is None:
        summary = "the approved run has this case, and the matrix no longer does"
        return _unless_intended(Comparison("fail", summary, {"approved_run": old.run_id}), old, limits)
    notes = _Notes()
    for test, then in old.results.items():
        if not _measured(then):
            continue
        now = new.results.get(test)
        if now is None and _left_out(test, new, runs.narrowed):
            continue
        if now is None or (now.verdict in ("skipped", "unsupported") and not _measured(now)):
            notes.missing.append(name_of(test))
            state = "missing" if now is None else "off" if now.level == "off" else now.verdict
            notes.rows.append(_row(test, "verdict", then.verdict, state, "fail"))
        else:
            _compare(notes, test, old, new, limits)
    differing, outputs = measures.changed_outputs(old, new)
    if differing:
        notes.warnings.append(f"{len(differing)} of {outputs} greedy outputs have changed: {_listed(differing)}")
    if old.machine != new.machine:
        notes.warnings.append(
            f"clocks and memory were not compared: the approved run had other hardware ({', '.join(old.machine)})"
        )
    figures: Figures = {
        "approved_run": old.run_id,
        "tests_compared": notes.tests,
        "new_failures": sum(map(len, notes.new_failures.values())),
        "fixed": len(notes.fixed),
        "drops": len(notes.drops),
        "missing": len(notes.missing),
        "outputs_compared": outputs,
        "outputs_changed": len(differing),
        "same_hardware": old.machine == new.machine,
    }
    drops = (f"a drop of {drop:.0%} in {label_of(figure)}" for figure, drop in notes.smallest.items())
    finding = Comparison(
        "pass",
        f"no worse in {plural(notes.tests, 'test')}",
        figures,
        warnings=tuple(notes.warnings),
        smallest_fault="; ".join(["any new failure", *drops]),
        compared=tuple(notes.rows),
        changes=tuple(changes.between(old, new)),
    )
    return _unless_intended(_concluded(finding, notes), old, limits)


def _concluded(finding: Comparison, notes: _Notes) -> Comparison:
    if problems := notes.problems:
        causes = [f"{', '.join(tests)}: {cause}" for cause, tests in notes.new_failures.items()]
        details = "\n".join([*causes, *problems[_IN_SUMMARY:]])
        finding = replace(finding, verdict="fail", summary=_listed(problems, "; "), details=details)
    elif notes.doubts:
        finding = replace(finding, verdict="inconclusive", summary=_listed(notes.doubts, "; "))
    elif not notes.tests:
        summary = "nothing to compare: no other check of this case has a result in both runs"
        finding = replace(finding, verdict="inconclusive", summary=summary)
    fixed = f"; fixed: {', '.join(notes.fixed)}" if notes.fixed else ""
    details = "\n".join(filter(None, [finding.details, *(f"Changed {change}" for change in finding.changes)]))
    return replace(finding, summary=finding.summary + fixed, details=details)


def _unless_intended(finding: Comparison, old: Side, limits: RegressionLimits) -> Comparison:
    """An acceptance names the run that it replaces, so it lapses by itself once another is approved."""
    if finding.verdict == "pass":
        return finding
    if limits.supersedes == old.run_id:
        return replace(finding, summary=f"accepted as intended: {finding.summary}", advisory=True)
    advice = f'If this is intended, put supersedes = "{old.run_id}" under [checks.regression].'
    return replace(finding, details="\n".join(filter(None, [finding.details, advice])))


def _measured(result: Result) -> bool:
    """A result that has no floor, or lies too close to one, still has figures to hold the next run to."""
    return result.verdict in ("pass", "fail") or (result.verdict != "error" and bool(result.figures))


def _left_out(test: Selected, new: Side, narrowed: bool) -> bool:
    """Whether it is the selection that lacks this test, and not the matrix."""
    if narrowed and all(other.check != test.check for other in new.results):
        return True
    if new.case.checks.of(test.check).level == "off":
        return False
    workload = new.matrix.workloads_of(new.case, test.check).get(test.workload or "")
    return test.workload is None or (workload is not None and test.concurrency in workload.concurrency)


def _compare(notes: _Notes, test: Selected, old: Side, new: Side, limits: RegressionLimits) -> None:
    explained = _compare_verdicts(notes, old.results[test], new.results[test])
    try:
        found = measures.of(test, old, new)
    except measures.Unpaired:
        found = []
        notes.doubts.append(f"{name_of(test)}: the runs share too few prompts; use the same sets, lengths and seed")
    notes.tests += bool(found) or {old.results[test].verdict, new.results[test].verdict} <= {"pass", "fail"}
    for measure in found:
        status = _status(measure, limits)
        if measure.figure in _CAN_FAIL:
            seen = measure.smallest_drop(limits.max_drop)
            notes.smallest[measure.figure] = max(seen, notes.smallest.get(measure.figure, 0))
        interval = measure.interval.interval if measure.interval else None
        values = round(measure.old, 4), round(measure.new, 4)
        notes.rows.append(_row(test, measure.figure, *values, status).model_copy(update={"ratio_interval": interval}))
    if not explained:
        _note_drops(notes, name_of(test), found, limits)


def _note_drops(notes: _Notes, name: str, found: list[Measure], limits: RegressionLimits) -> None:
    """One cause, one line: the figures of the same requests fall together."""
    worse = [measure for measure in found if _status(measure, limits) != "same"]
    if failed := [measure for measure in worse if _status(measure, limits) == "fail"]:
        notes.drops.append(f"{name}: {_describe(failed[0])}")
    elif large := [measure for measure in worse if measure.steady and measure.loss > _LARGE * limits.max_drop]:
        notes.doubts.append(f"{name}: {_describe(large[0])}; use a larger profile in both runs")
    else:
        notes.warnings += (f"{name}: {_describe(each)}" for each in worse if each is worse[0] or not each.interval)


def _compare_verdicts(notes: _Notes, then: Result, now: Result) -> bool:
    """Returns whether the test has a new failure that gates."""
    before, after, name = _faults(then), _faults(now), name_of(now.test)
    figure, old, new = "verdict", str(then.verdict), str(now.verdict)
    if old == new == "fail" and before and after and before != after:
        figure, old, new = "faults", ", ".join(sorted(before)), ", ".join(sorted(after))
    if old == new:
        return False
    status: Status = "same"
    if (figure, new) == ("verdict", "fail") or (figure == "faults" and after - before):
        status = "fail" if now.level == "gate" and not (now.excused and now.check in _TIMED) else "warn"
    elif figure == "faults" or (old, new) == ("fail", "pass"):
        status = "fixed"
        notes.fixed.append(f"{name} ({', '.join(sorted(before - after))})" if figure == "faults" else name)
    if status == "fail":
        notes.new_failures.setdefault(now.summary, []).append(name)
    notes.rows.append(_row(now.test, figure, old, new, status))
    return status == "fail"


def _faults(result: Result) -> set[str]:
    """The kinds of failure that a result names, so that an old one cannot hide a new one."""
    return {kind for key in ("faults", "fault") for kind in str(result.figures.get(key) or "").split()}


def _status(measure: Measure, limits: RegressionLimits) -> Status:
    if measure.loss <= (0 if measure.any_drop else limits.max_drop):
        return "same"
    return "fail" if measure.gates and measure.sure else "warn"


def _describe(measure: Measure) -> str:
    way = "up" if measure.lower_is_better else "down"
    old, new = (
        size(x) if measure.figure.endswith("_bytes") else f"{round(x, 2):,g}" for x in (measure.old, measure.new)
    )
    text = f"{label_of(measure.figure)} {way} {measure.loss:.0%}, from {old} to {new}"
    return text + (", on the same text" if measure.same_text else "" if measure.sure else ", which may be noise")


def _row(test: Selected, figure: str, old: float | str, new: float | str, status: Status) -> Compared:
    return Compared(**test.model_dump(exclude={"case"}), figure=figure, approved=old, now=new, status=status)


def _listed(items: Sequence[str], separator: str = ", ") -> str:
    more = [f"and {len(items) - _IN_SUMMARY} more"] if len(items) > _IN_SUMMARY else []
    return separator.join([*items[:_IN_SUMMARY], *more])
