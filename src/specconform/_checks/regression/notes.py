"""What is better and worse, test by test."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from specconform._base.wording import size
from specconform._checks.regression import measures
from specconform._checks.regression.measures import Measure
from specconform._checks.regression.side import Side, label_of, name_of
from specconform._evidence.run import Selected
from specconform._evidence.verdict import Compared, Result, Status
from specconform._matrix.limits import RegressionLimits

IN_SUMMARY = 3
_CAN_FAIL = ("accept_length", "tokens_per_step", "speedup", measures.OVERALL)
_LARGE = 2  # times max_drop
_ONE_LOAD = 1.5  # times max_drop: what the speed-up of one load among several may lose while the machine drifts
# One boot's clocks can tip these either way. Their figures are compared all the same.
_TIMED = ("cold_start", "speedup")


@dataclass
class Notes:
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
        return [*(f"{title}: {listed(tests)}" for title, tests in named.items() if tests), *self.drops]


def compare(notes: Notes, tests: Sequence[Selected], old: Side, new: Side, limits: RegressionLimits) -> None:
    found = {test: _measures(notes, test, old, new) for test in tests}
    explained = set[Selected]()
    speedups = {test: each for test in tests for each in found[test] if each.figure == "speedup"}
    for test in tests:
        if _compare_verdicts(notes, old.results[test], new.results[test]):
            explained.add(test)
        if len(speedups) > 1 and (own := speedups.get(test)):
            lenient = replace(own, gates=own.gates and own.loss > _ONE_LOAD * limits.max_drop)
            found[test] = [lenient if each is own else each for each in found[test]]
        _note_figures(notes, test, found[test], limits)
    if len(speedups) > 1:
        overall = measures.over_all_loads(list(speedups.values()))
        del notes.smallest["speedup"]
        _note_figures(notes, Selected(case=new.case.id, check="speedup"), [overall], limits)
        if _status(overall, limits) == "fail" and not explained & speedups.keys():
            worst = max(speedups, key=lambda test: speedups[test].loss)
            notes.drops.append(f"{_describe(overall)}; the worst is {name_of(worst)}, down {speedups[worst].loss:.0%}")
            explained |= speedups.keys()
    for test in (test for test in tests if test not in explained):
        _note_drops(notes, name_of(test), found[test], limits)


def _measures(notes: Notes, test: Selected, old: Side, new: Side) -> list[Measure]:
    try:
        found = measures.of(test, old, new)
    except measures.Unpaired:
        found = []
        notes.doubts.append(f"{name_of(test)}: the runs share too few prompts; use the same sets, lengths and seed")
    notes.tests += bool(found) or {old.results[test].verdict, new.results[test].verdict} <= {"pass", "fail"}
    return found


def _note_figures(notes: Notes, test: Selected, found: list[Measure], limits: RegressionLimits) -> None:
    for measure in found:
        status = _status(measure, limits)
        if measure.figure in _CAN_FAIL:
            seen = measure.smallest_drop(limits.max_drop)
            notes.smallest[measure.figure] = max(seen, notes.smallest.get(measure.figure, 0))
        interval = measure.interval.interval if measure.interval else None
        values = round(measure.old, 4), round(measure.new, 4)
        notes.rows.append(row(test, measure.figure, *values, status).model_copy(update={"ratio_interval": interval}))


def _note_drops(notes: Notes, name: str, found: list[Measure], limits: RegressionLimits) -> None:
    """One cause, one line: the figures of the same requests fall together."""
    worse = [measure for measure in found if _status(measure, limits) != "same"]
    if failed := [measure for measure in worse if _status(measure, limits) == "fail"]:
        notes.drops.append(f"{name}: {_describe(failed[0])}")
    elif large := [measure for measure in worse if measure.steady and measure.loss > _LARGE * limits.max_drop]:
        notes.doubts.append(f"{name}: {_describe(large[0])}; use a larger profile in both runs")
    else:
        notes.warnings += (f"{name}: {_describe(each)}" for each in worse if each is worse[0] or not each.interval)


def _compare_verdicts(notes: Notes, then: Result, now: Result) -> bool:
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
    notes.rows.append(row(now.test, figure, old, new, status))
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


def row(test: Selected, figure: str, old: float | str, new: float | str, status: Status) -> Compared:
    return Compared(**test.model_dump(exclude={"case"}), figure=figure, approved=old, now=new, status=status)


def listed(items: Sequence[str], separator: str = ", ") -> str:
    more = [f"and {len(items) - IN_SUMMARY} more"] if len(items) > IN_SUMMARY else []
    return separator.join([*items[:IN_SUMMARY], *more])
