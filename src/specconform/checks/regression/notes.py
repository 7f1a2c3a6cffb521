"""Which metrics are better and worse, test by test."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from specconform._base.wording import size
from specconform._evidence.run import Selected
from specconform._evidence.verdict import Compared, Finding, Status
from specconform.checks._shared.comparison import CaseInRun, label_of, name_of
from specconform.checks._shared.judgement import warning
from specconform.checks._shared.measures import Measure, Unpaired, measure_of
from specconform.checks._shared.spec import Tests, all_checks
from specconform.checks._shared.violations import Violation
from specconform.checks.regression.settings import RegressionSettings

_DRIFT = 0.05  # of a timing, from one boot to the next
_LARGE = 2  # times max_drop
_ONE_LOAD = 1.5  # times max_drop: what the timing of one load among several may lose while the machine drifts


@dataclass
class Notes:
    rows: list[Compared] = field(default_factory=list)
    violations: list[Violation] = field(default_factory=list)
    unclear: list[str] = field(default_factory=list)
    fixed: list[str] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)
    smallest: dict[str, float] = field(default_factory=dict)  # the drop in each metric that any test would show
    tests: int = 0  # that both runs judged


def compare(
    notes: Notes, tests: Tests, old: CaseInRun, new: CaseInRun, limits: RegressionSettings, explained: set[Selected]
) -> None:
    """The tests in `explained` have a new finding, which says more than a metric that fell with it."""
    found = {test: _measures(notes, test, old, new) for test in tests}
    timed = dict.fromkeys(each.metric for test in tests for each in found[test] if each.timed)
    by_load = {name: {t: each for t in tests for each in found[t] if each.metric == name} for name in timed}
    several = {name: loads for name, loads in by_load.items() if len(loads) > 1}
    for test in tests:
        found[test] = [_lenient(each, limits) if each.metric in several else each for each in found[test]]
        _note_metrics(notes, test, found[test], limits)
    for name, loads in several.items():
        overall = over_all_loads(list(loads.values()))
        del notes.smallest[name]
        _note_metrics(notes, Selected(case=new.case.id, check=next(iter(loads)).check), [overall], limits)
        if _status(overall, limits) == "fail" and not explained & loads.keys():
            worst = max(loads, key=lambda test: loads[test].loss)
            summary = f"{_describe(overall)}; the worst is {name_of(worst)}, down {loads[worst].loss:.0%}"
            notes.violations.append(Violation(_code(worst, loads[worst]), summary))
            explained = explained | loads.keys()
    for test in (test for test in tests if test not in explained):
        _note_drops(notes, test, found[test], limits)


def _lenient(measure: Measure, limits: RegressionSettings) -> Measure:
    return replace(measure, least_drop=_ONE_LOAD * max(limits.max_drop, measure.least_drop))


def _code(test: Selected, measure: Measure) -> str:
    return measure.code or f"drop.{test.check}"


def _measures(notes: Notes, test: Selected, old: CaseInRun, new: CaseInRun) -> list[Measure]:
    try:
        shapes = (side.matrix.workloads.get(test.workload or "") for side in (old, new))
        if len({(each.input_tokens, each.output_tokens) for each in shapes if each}) > 1:
            raise Unpaired
        found = list(all_checks()[test.check].measures(test, old, new))
    except Unpaired:
        found = []
        notes.unclear.append(f"{name_of(test)}: the runs share too few prompts; use the same sets, lengths and seed")
    notes.tests += bool(found) or {old.results[test].verdict, new.results[test].verdict} <= {"pass", "fail"}
    return found


def _note_metrics(notes: Notes, test: Selected, found: list[Measure], limits: RegressionSettings) -> None:
    for measure in found:
        status = _status(measure, limits)
        if measure.headline:
            seen = measure.smallest_drop(limits.max_drop)
            notes.smallest[measure.metric] = max(seen, notes.smallest.get(measure.metric, 0))
        interval = measure.interval.interval if measure.interval else None
        values = round(measure.old, 4), round(measure.new, 4)
        notes.rows.append(row(test, measure.metric, *values, status).model_copy(update={"ratio_interval": interval}))


def _note_drops(notes: Notes, test: Selected, found: list[Measure], limits: RegressionSettings) -> None:
    """Reports one line for a test, since the metrics of the same requests fall together."""
    name, worse = name_of(test), [measure for measure in found if _status(measure, limits) != "same"]
    if failed := [measure for measure in worse if _status(measure, limits) == "fail"]:
        notes.violations.append(Violation(_code(test, failed[0]), f"{name}: {_describe(failed[0])}"))
    elif large := [measure for measure in worse if measure.steady and measure.loss > _LARGE * limits.max_drop]:
        notes.unclear.append(f"{name}: {_describe(large[0])}; use a larger profile in both runs")
    else:
        shown = (each for each in worse if each is worse[0] or not each.interval)
        notes.warnings += (warning(_code(test, each), f"{name}: {_describe(each)}") for each in shown)


def _status(measure: Measure, limits: RegressionSettings) -> Status:
    if measure.loss <= (0 if measure.any_drop else limits.max_drop):
        return "same"
    return "fail" if measure.gates and measure.sure and measure.loss > measure.least_drop else "warn"


def _describe(measure: Measure) -> str:
    way = "up" if measure.lower_is_better else "down"
    in_bytes = measure.metric.endswith("_bytes")
    old, new = (size(x) if in_bytes else f"{round(x, 2):,g}" for x in (measure.old, measure.new))
    text = f"{label_of(measure.metric)} {way} {measure.loss:.0%}, from {old} to {new}"
    return text + (", on the same text" if measure.same_text else "" if measure.sure else ", which may be noise")


def row(test: Selected, metric: str, old: float | str, new: float | str, status: Status) -> Compared:
    return Compared(**test.model_dump(exclude={"case"}), metric=metric, approved=old, now=new, status=status)


def over_all_loads(loads: Sequence[Measure]) -> Measure:
    """A geometric mean in which a noisy load counts for less. Over several loads, the machine's drift evens out."""
    margins = np.array([each.relative_margin for each in loads])
    weights = (precisions := 1 / (margins**2 + _DRIFT**2)) / precisions.sum()
    old, new = np.exp(weights @ np.log([(each.old, each.new) for each in loads])).tolist()
    relative_margin = float(max(margins.min(), np.linalg.norm(weights * margins)))
    gates = 2 * sum(each.gates for each in loads) >= len(loads)
    overall = measure_of(loads[0].metric + "_over_all_loads", old, new, relative_margin)
    return replace(overall, gates=gates, headline=True, least_drop=loads[0].least_drop)
