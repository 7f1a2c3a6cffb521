"""A case is no worse than it was in the approved run."""

from dataclasses import dataclass, replace

from specconform._base.wording import plural
from specconform._checks.judgement import Judgement
from specconform._checks.regression import changes, measures
from specconform._checks.regression.notes import IN_SUMMARY, Notes, compare, listed, row
from specconform._checks.regression.side import Side, label_of, name_of
from specconform._evidence.run import Selected
from specconform._evidence.verdict import Compared, Figures, Result
from specconform._matrix.limits import RegressionLimits


@dataclass(frozen=True)
class BothRuns:
    approved: Side | None
    now: Side | None
    limits: RegressionLimits
    narrowed: bool = False  # tests were picked by name, so a check with no result at all was left out on purpose


@dataclass(frozen=True)
class Comparison(Judgement):
    compared: tuple[Compared, ...] = ()
    changes: tuple[str, ...] = ()


def no_worse(runs: BothRuns) -> Judgement:
    old, new, limits = runs.approved, runs.now, runs.limits
    if old is None:
        return Judgement("skipped", "the approved run does not have this case")
    if new is None:
        summary = "the approved run has this case, and the matrix no longer does"
        return _unless_intended(Comparison("fail", summary, {"approved_run": old.run_id}), old, limits)
    notes, both = Notes(), list[Selected]()
    for test, then in old.results.items():
        if not _measured(then):
            continue
        now = new.results.get(test)
        if now is None and _left_out(test, new, runs.narrowed):
            continue
        if now is None or (now.verdict in ("skipped", "unsupported") and not _measured(now)):
            notes.missing.append(name_of(test))
            state = "missing" if now is None else "off" if now.level == "off" else now.verdict
            notes.rows.append(row(test, "verdict", then.verdict, state, "fail"))
        else:
            both.append(test)
    compare(notes, both, old, new, limits)
    differing, outputs = measures.changed_outputs(old, new)
    if differing:
        notes.warnings.append(f"{len(differing)} of {outputs} greedy outputs have changed: {listed(differing)}")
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
    judgement = Comparison(
        "pass",
        f"no worse in {plural(notes.tests, 'test')}",
        figures,
        warnings=tuple(notes.warnings),
        smallest_fault="; ".join(["any new failure", *drops]),
        compared=tuple(notes.rows),
        changes=tuple(changes.between(old, new)),
    )
    return _unless_intended(_concluded(judgement, notes), old, limits)


def to_confirm(runs: BothRuns) -> list[Selected]:
    """One boot says nothing of the next, so speed-ups that fell are timed again before they turn the gate red."""
    judgement = no_worse(runs)
    if not runs.now or not isinstance(judgement, Comparison) or judgement.advisory or runs.limits.level != "gate":
        return []
    fell = {
        (row.workload, row.concurrency)
        for row in judgement.compared
        if row.status == "fail" and row.figure in ("speedup", measures.OVERALL)
    }
    timed = (test for test in runs.now.results if test.check == "speedup")
    return [test for test in timed if fell & {(test.workload, test.concurrency), (None, None)}]


def _concluded(judgement: Comparison, notes: Notes) -> Comparison:
    if problems := notes.problems:
        causes = [f"{', '.join(tests)}: {cause}" for cause, tests in notes.new_failures.items()]
        details = "\n".join([*causes, *problems[IN_SUMMARY:]])
        judgement = replace(judgement, verdict="fail", summary=listed(problems, "; "), details=details)
    elif notes.doubts:
        judgement = replace(judgement, verdict="inconclusive", summary=listed(notes.doubts, "; "))
    elif not notes.tests:
        summary = "nothing to compare: no other check of this case has a result in both runs"
        judgement = replace(judgement, verdict="inconclusive", summary=summary)
    fixed = f"; fixed: {', '.join(notes.fixed)}" if notes.fixed else ""
    details = "\n".join(filter(None, [judgement.details, *(f"Changed {change}" for change in judgement.changes)]))
    return replace(judgement, summary=judgement.summary + fixed, details=details)


def _unless_intended(judgement: Comparison, old: Side, limits: RegressionLimits) -> Comparison:
    """An acceptance names the run that it replaces, so it lapses by itself once another is approved."""
    if judgement.verdict == "pass":
        return judgement
    if limits.supersedes == old.run_id:
        return replace(judgement, summary=f"accepted as intended: {judgement.summary}", advisory=True)
    advice = f'If this is intended, put supersedes = "{old.run_id}" under [checks.regression].'
    return replace(judgement, details="\n".join(filter(None, [judgement.details, advice])))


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
