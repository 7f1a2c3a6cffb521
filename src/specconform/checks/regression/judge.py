"""A case is no worse than it was in the approved run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from specconform._base.wording import listed, plural
from specconform._evidence.run import Selected
from specconform._evidence.verdict import Finding, Metrics, Result
from specconform._matrix import codes
from specconform._matrix.codes import with_triggers
from specconform._matrix.matrix import REPETITIVE
from specconform.checks._shared.comparison import CaseInRun, is_beyond_capacity, is_measured, label_of, name_of
from specconform.checks._shared.judgement import Judgement, failure, warning
from specconform.checks._shared.spec import all_checks
from specconform.checks._shared.violations import Violation
from specconform.checks.regression import changes, findings, outputs
from specconform.checks.regression.notes import Notes, compare, row
from specconform.checks.regression.settings import RegressionSettings

CODES = (
    "new_finding",
    "grown_finding",
    "changed_template",
    "changed_output",
    *with_triggers("drop", "memory", "throughput", "speedup", "goodput", "acceptance", "cold_start"),
    "missing_case",
    "missing_test",
)


@dataclass(frozen=True)
class OtherCases:
    run_id: str
    results: Sequence[Result]
    planned: bool  # whether the matrix of that run has the case too


@dataclass(frozen=True)
class BothRuns:
    approved: CaseInRun | None
    now: CaseInRun | None
    limits: RegressionSettings
    narrowed: bool = False  # tests were picked by name, so a check with no result at all was left out on purpose
    others: OtherCases | None = None  # if the approved run did not judge this case


def no_worse(runs: BothRuns) -> Judgement:
    old, new, limits = runs.approved, runs.now, runs.limits
    if old is None:
        return _new_case(new, runs.others, limits)
    if new is None:
        gone = failure("missing_case", "the approved run has this case, and the matrix no longer does", {})
        judgement = replace(gone, metrics={"approved_run": old.run_id}, compared=(), changes=())
        return _unless_intended(judgement, old.run_id, limits)
    notes = Notes()
    then = {test: result for test, result in old.results.items() if is_measured(result) and _asked_for(test, old)}
    then = {test: result for test, result in then.items() if not is_beyond_capacity(new.results.get(test))}
    missing = list(_missing(notes, then, new, runs.narrowed))
    both = [test for test in then if test in new.results and test not in missing]
    explained = {test for test, now in new.results.items() if findings.compare(notes, then.get(test), now, old, new)}
    compare(notes, both, old, new, limits, explained)
    caveats = list(_caveats(old, new))
    for unclear, warnings in (check.comparison_caveats(old, new) for check in all_checks().values()):
        notes.unclear += unclear
        caveats += warnings
    if missing:
        summary = f"no longer judged: {listed(list(map(name_of, missing)))}"
        notes.violations.append(Violation("missing_test", summary, count=len(missing)))
    metrics: Metrics = {
        "approved_run": old.run_id,
        "tests_compared": notes.tests,
        "new_failures": len(explained),
        "fixed": len(notes.fixed),
        "drops": sum(violation.code.startswith("drop.") for violation in notes.violations),
        "missing": len(missing),
        "same_hardware": old.machine == new.machine,
    }
    smallest = ["any new finding", *_compare_outputs(notes, old, new, metrics)]
    smallest += (f"a drop of {drop:.0%} in {label_of(metric)}" for metric, drop in notes.smallest.items())
    judgement = Judgement(
        "pass",
        f"no worse in {plural(notes.tests, 'test')}",
        metrics,
        warnings=(*caveats, *notes.warnings),
        detection_limit="; ".join(smallest),
        compared=tuple(notes.rows),
        changes=tuple(changes.between(old, new)),
    )
    return _unless_intended(_concluded(judgement, notes, len(then)), old.run_id, limits)


def _new_case(new: CaseInRun | None, others: OtherCases | None, limits: RegressionSettings) -> Judgement:
    partial = warning("partial_approved_run", "the approved run is partial: it did not judge this case")
    warnings = (partial,) if others and others.planned else ()
    if new and others and (violations := findings.without_precedent(new, others.results)):
        judgement = Judgement("pass", "", {"approved_run": others.run_id}, warnings=warnings, compared=(), changes=())
        notes = Notes(violations=violations, tests=len(new.results))
        return _unless_intended(_concluded(judgement, notes, notes.tests), others.run_id, limits)
    return Judgement("skipped", "the approved run does not have this case", warnings=warnings)


def to_confirm(runs: BothRuns) -> list[Selected]:
    """Timings vary from boot to boot, so those that got worse are taken again before they turn the gate red."""
    judgement = no_worse(runs)
    if not runs.now or judgement.advisory or runs.limits.level != "gate":
        return []
    fell = {(row.check, row.workload, row.concurrency) for row in judgement.compared or () if row.status == "fail"}
    timed = (test for test in runs.now.results if all_checks()[test.check].second_boot)
    return [test for test in timed if fell & {(test.check, test.workload, test.concurrency), (test.check, None, None)}]


def _missing(notes: Notes, then: dict[Selected, Result], new: CaseInRun, narrowed: bool) -> Iterator[Selected]:
    for test, result in then.items():
        now = new.results.get(test)
        lapsed = now is not None and now.verdict in ("skipped", "unsupported") and not is_measured(now)
        if lapsed or (now is None and not _left_out(test, new, narrowed)):
            state = "missing" if now is None else "off" if now.level == "off" else now.verdict
            notes.rows.append(row(test, "verdict", result.verdict, state, "fail"))
            yield test


def _compare_outputs(notes: Notes, old: CaseInRun, new: CaseInRun, metrics: Metrics) -> Iterator[str]:
    """Yields what a pass would have caught."""
    violations, unsure = outputs.changed_template(old, new)
    moved = outputs.moved(old, new)
    notes.violations += [*violations, *(moved.violations if moved else ())]
    notes.warnings += [warning("changed_template", unsure)] if unsure else []
    differing, compared = outputs.changed_outputs(old, new)
    metrics |= {"outputs_compared": compared, "outputs_changed": len(differing)}
    if differing and not violations and not (moved and moved.violations):
        summary = f"{len(differing)} of {compared} greedy outputs have changed: {listed(differing)}"
        notes.warnings.append(warning("rewritten_outputs", summary, len(differing), compared))
    if moved and moved.tokens:
        metrics |= {"tokens_compared": moved.tokens, "mean_logprob_move": round(moved.mean_move, 4)}
        yield f"logprobs that move by {moved.limits.mean_move:.2g} nats a token in both arms"
    if fault := new.approved_outputs.fault:
        notes.unclear.append(f"the baseline could not score the approved run's outputs: {fault.message}")
    elif moved and not moved.tokens and not violations:
        summary = "the model's outputs were not compared: the runs share no prompt, and this one scored no other's"
        notes.warnings.append(warning("not_compared.outputs", summary))


def _caveats(old: CaseInRun, new: CaseInRun) -> Iterator[Finding]:
    if old.red:
        yield warning("red_approved_run", f"the approved run was red in {', '.join(old.red)}, so no worse is not good")
    judged = [test for test, result in new.results.items() if is_measured(result)]
    if lacking := [name_of(test) for test in judged if test not in old.results or not is_measured(old.results[test])]:
        summary = f"only part of this run was compared: the approved run did not judge {listed(lacking)}"
        yield warning("partial_approved_run", summary, len(lacking), len(judged))
    if old.machine != new.machine:
        hardware = ", ".join(old.machine)
        summary = f"timings and memory were not compared: the approved run had other hardware ({hardware})"
        yield warning("not_compared.clocks", summary)
    elif not old.sets_the_pace_for(new):
        summary = "timings were not compared: those of the approved run went through a port-forward"
        yield warning("not_compared.clocks", summary)


def _concluded(judgement: Judgement, notes: Notes, tests: int) -> Judgement:
    unclear = listed(notes.unclear, "; ") if notes.unclear else None
    if not notes.tests:
        unclear = unclear or "nothing to compare: no other check of this case has a result in both runs"
    by_code: dict[str, list[Violation]] = {}
    for violation in sorted(notes.violations, key=lambda violation: codes.place_among(CODES, violation.code)):
        by_code.setdefault(violation.code, []).append(violation)
    found = tuple(
        Finding(
            code=code,
            summary=listed([violation.summary for violation in own], "; "),
            count=(count := sum(violation.count for violation in own)),
            of=own[0].of if own[0].of > 1 else max(count, tests),
        )
        for code, own in by_code.items()
    )
    if found:
        details = "\n".join("\n  ".join([each.summary, *each.lines]) for own in by_code.values() for each in own)
        summary = "; ".join(finding.summary for finding in found)
        judgement = replace(
            judgement, verdict="fail", summary=summary, details=details, findings=found, unclear=unclear
        )
    elif unclear:
        judgement = replace(judgement, verdict="inconclusive", summary=unclear)
    fixed = f"; fixed: {', '.join(notes.fixed)}" if notes.fixed else ""
    details = "\n".join(filter(None, [judgement.details, *(f"Changed {change}" for change in judgement.changes or ())]))
    return replace(judgement, summary=judgement.summary + fixed, details=details)


def _unless_intended(judgement: Judgement, run_id: str, limits: RegressionSettings) -> Judgement:
    """`supersedes` names the run that this one replaces, so it lapses by itself once another is approved."""
    if judgement.verdict == "pass":
        return judgement
    if limits.supersedes == run_id:
        return replace(judgement, summary=f"accepted as intended: {judgement.summary}", advisory=True)
    advice = f'If this is intended, put supersedes = "{run_id}" under [checks.regression].'
    return replace(judgement, details="\n".join(filter(None, [judgement.details, advice])))


def _asked_for(test: Selected, old: CaseInRun) -> bool:
    """Release 0.1.0 also judged acceptance on `repetitive` when another check only took its traffic from there."""
    return test.workload != REPETITIVE or REPETITIVE in old.matrix.workloads_of(old.case, test.check)


def _left_out(test: Selected, new: CaseInRun, narrowed: bool) -> bool:
    """Whether it is the selection that lacks this test, and not the matrix."""
    if narrowed and all(other.check != test.check for other in new.results):
        return True
    if new.case.checks.of(test.check).level == "off":
        return False
    workload = new.matrix.workloads_of(new.case, test.check).get(test.workload or "")
    return test.workload is None or (workload is not None and test.concurrency in workload.concurrency)
