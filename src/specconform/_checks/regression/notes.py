"""Which figures are better and worse, test by test."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from specconform._base.wording import size
from specconform._checks.flaws import Flaw
from specconform._checks.judgement import warning
from specconform._checks.regression import measures
from specconform._checks.regression.measures import Measure
from specconform._checks.regression.side import Side, label_of, name_of
from specconform._evidence.run import Selected
from specconform._evidence.verdict import Compared, Finding, Status
from specconform._matrix.limits import RegressionLimits

IN_SUMMARY = 3
_CAN_FAIL = ("accept_length", "tokens_per_step", *measures.TIMED)
_LARGE = 2  # times max_drop
_ONE_LOAD = 1.5  # times max_drop: what the clock of one load among several may lose while the machine drifts


@dataclass
class Notes:
    rows: list[Compared] = field(default_factory=list)
    flaws: list[Flaw] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    fixed: list[str] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)
    smallest: dict[str, float] = field(default_factory=dict)  # the drop in each figure that any test would show
    tests: int = 0  # that both runs judged


def compare(
    notes: Notes, tests: Sequence[Selected], old: Side, new: Side, limits: RegressionLimits, explained: set[Selected]
) -> None:
    """The tests in `explained` have a new finding, which says more than a figure that fell with it."""
    found = {test: _measures(notes, test, old, new) for test in tests}
    by_load = {name: {t: each for t in tests for each in found[t] if each.figure == name} for name in measures.TIMED}
    several = {name: loads for name, loads in by_load.items() if len(loads) > 1}
    for test in tests:
        found[test] = [_lenient(each, limits) if each.figure in several else each for each in found[test]]
        _note_figures(notes, test, found[test], limits)
    for name, loads in several.items():
        overall = measures.over_all_loads(list(loads.values()))
        del notes.smallest[name]
        _note_figures(notes, Selected(case=new.case.id, check="speedup"), [overall], limits)
        if _status(overall, limits) == "fail" and not explained & loads.keys():
            worst = max(loads, key=lambda test: loads[test].loss)
            summary = f"{_describe(overall)}; the worst is {name_of(worst)}, down {loads[worst].loss:.0%}"
            notes.flaws.append(Flaw(_code(worst, loads[worst]), summary))
            explained = explained | loads.keys()
    for test in (test for test in tests if test not in explained):
        _note_drops(notes, test, found[test], limits)


def _lenient(measure: Measure, limits: RegressionLimits) -> Measure:
    return replace(measure, least_drop=_ONE_LOAD * max(limits.max_drop, measure.least_drop))


def _code(test: Selected, measure: Measure) -> str:
    return "drop.throughput" if measure.figure == measures.PACE else f"drop.{test.check}"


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
        if measure.figure.removesuffix(measures.OVER_ALL_LOADS) in _CAN_FAIL:
            seen = measure.smallest_drop(limits.max_drop)
            notes.smallest[measure.figure] = max(seen, notes.smallest.get(measure.figure, 0))
        interval = measure.interval.interval if measure.interval else None
        values = round(measure.old, 4), round(measure.new, 4)
        notes.rows.append(row(test, measure.figure, *values, status).model_copy(update={"ratio_interval": interval}))


def _note_drops(notes: Notes, test: Selected, found: list[Measure], limits: RegressionLimits) -> None:
    """One cause, one line: the figures of the same requests fall together."""
    name, worse = name_of(test), [measure for measure in found if _status(measure, limits) != "same"]
    if failed := [measure for measure in worse if _status(measure, limits) == "fail"]:
        notes.flaws.append(Flaw(_code(test, failed[0]), f"{name}: {_describe(failed[0])}"))
    elif large := [measure for measure in worse if measure.steady and measure.loss > _LARGE * limits.max_drop]:
        notes.doubts.append(f"{name}: {_describe(large[0])}; use a larger profile in both runs")
    else:
        shown = (each for each in worse if each is worse[0] or not each.interval)
        notes.warnings += (warning(_code(test, each), f"{name}: {_describe(each)}") for each in shown)


def _status(measure: Measure, limits: RegressionLimits) -> Status:
    if measure.loss <= (0 if measure.any_drop else limits.max_drop):
        return "same"
    return "fail" if measure.gates and measure.sure and measure.loss > measure.least_drop else "warn"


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
