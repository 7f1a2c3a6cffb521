"""A case is no worse than it was in the approved run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from specconform._base.wording import plural
from specconform._checks.contention import crowded
from specconform._checks.flaws import Flaw
from specconform._checks.judgement import Judgement, failure, warning
from specconform._checks.regression import changes, findings, measures, outputs
from specconform._checks.regression.notes import Notes, compare, listed, row
from specconform._checks.regression.side import Side, label_of, name_of
from specconform._evidence.run import Selected
from specconform._evidence.verdict import Compared, Figures, Finding, Result
from specconform._matrix import codes
from specconform._matrix.limits import RegressionLimits
from specconform._matrix.matrix import REPETITIVE


@dataclass(frozen=True)
class OtherCases:
    run_id: str
    results: Sequence[Result]
    planned: bool  # whether the matrix of that run has the case too


@dataclass(frozen=True)
class BothRuns:
    approved: Side | None
    now: Side | None
    limits: RegressionLimits
    narrowed: bool = False  # tests were picked by name, so a check with no result at all was left out on purpose
    others: OtherCases | None = None  # if the approved run did not judge this case


@dataclass(frozen=True)
class Comparison(Judgement):
    compared: tuple[Compared, ...] = ()
    changes: tuple[str, ...] = ()


def no_worse(runs: BothRuns) -> Judgement:
    old, new, limits = runs.approved, runs.now, runs.limits
    if old is None:
        return _new_case(new, runs.others, limits)
    if new is None:
        gone = failure("missing_case", "the approved run has this case, and the matrix no longer does", {})
        judgement = Comparison("fail", gone.summary, {"approved_run": old.run_id}, findings=gone.findings)
        return _unless_intended(judgement, old.run_id, limits)
    notes = Notes()
    then = {test: result for test, result in old.results.items() if _measured(result) and _asked_for(test, old)}
    missing = list(_missing(notes, then, new, runs.narrowed))
    both = [test for test in then if test in new.results and test not in missing]
    explained = {test for test, now in new.results.items() if findings.compare(notes, then.get(test), now, old, new)}
    compare(notes, both, old, new, limits, explained)
    notes.doubts += _unconfirmed(old, new)
    if missing:
        summary = f"no longer judged: {listed(list(map(name_of, missing)))}"
        notes.flaws.append(Flaw("missing_test", summary, count=len(missing)))
    figures: Figures = {
        "approved_run": old.run_id,
        "tests_compared": notes.tests,
        "new_failures": len(explained),
        "fixed": len(notes.fixed),
        "drops": sum(flaw.code.startswith("drop.") for flaw in notes.flaws),
        "missing": len(missing),
        "same_hardware": old.machine == new.machine,
    }
    smallest = ["any new finding", *_compare_outputs(notes, old, new, figures)]
    smallest += (f"a drop of {drop:.0%} in {label_of(figure)}" for figure, drop in notes.smallest.items())
    judgement = Comparison(
        "pass",
        f"no worse in {plural(notes.tests, 'test')}",
        figures,
        warnings=(*_caveats(old, new), *notes.warnings),
        smallest_fault="; ".join(smallest),
        compared=tuple(notes.rows),
        changes=tuple(changes.between(old, new)),
    )
    return _unless_intended(_concluded(judgement, notes, len(then)), old.run_id, limits)


def _new_case(new: Side | None, others: OtherCases | None, limits: RegressionLimits) -> Judgement:
    partial = warning("partial_approved_run", "the approved run is partial: it did not judge this case")
    warnings = (partial,) if others and others.planned else ()
    if new and others and (flaws := findings.without_precedent(new, others.results)):
        judgement = Comparison("pass", "", {"approved_run": others.run_id}, warnings=warnings)
        notes = Notes(flaws=flaws, tests=len(new.results))
        return _unless_intended(_concluded(judgement, notes, notes.tests), others.run_id, limits)
    return Judgement("skipped", "the approved run does not have this case", warnings=warnings)


def to_confirm(runs: BothRuns) -> list[Selected]:
    """One boot says nothing of the next, so clocks that fell are read again before they turn the gate red."""
    judgement = no_worse(runs)
    if not runs.now or not isinstance(judgement, Comparison) or judgement.advisory or runs.limits.level != "gate":
        return []
    fell = {(row.check, row.workload, row.concurrency) for row in judgement.compared if row.status == "fail"}
    timed = (test for test in runs.now.results if test.check in ("cold_start", "speedup"))
    return [test for test in timed if fell & {(test.check, test.workload, test.concurrency), (test.check, None, None)}]


def _missing(notes: Notes, then: dict[Selected, Result], new: Side, narrowed: bool) -> Iterator[Selected]:
    for test, result in then.items():
        now = new.results.get(test)
        if (
            not _left_out(test, new, narrowed)
            if now is None
            else now.verdict in ("skipped", "unsupported") and not _measured(now)
        ):
            state = "missing" if now is None else "off" if now.level == "off" else now.verdict
            notes.rows.append(row(test, "verdict", result.verdict, state, "fail"))
            yield test


def _compare_outputs(notes: Notes, old: Side, new: Side, figures: Figures) -> Iterator[str]:
    """Yields what a pass would have caught."""
    flaws, unsure = outputs.changed_template(old, new)
    moved = outputs.moved(old, new)
    notes.flaws += [*flaws, *(moved.flaws if moved else ())]
    notes.warnings += [warning("changed_template", unsure)] if unsure else []
    differing, compared = measures.changed_outputs(old, new)
    figures |= {"outputs_compared": compared, "outputs_changed": len(differing)}
    if differing and not flaws and not (moved and moved.flaws):
        summary = f"{len(differing)} of {compared} greedy outputs have changed: {listed(differing)}"
        notes.warnings.append(warning("rewritten_outputs", summary, len(differing), compared))
    if moved and moved.tokens:
        figures |= {"tokens_compared": moved.tokens, "mean_logprob_move": round(moved.mean_move, 4)}
        yield f"logprobs that move by {moved.limits.mean_move:.2g} nats a token in both arms"
    if fault := new.approved_outputs.fault:
        notes.doubts.append(f"the baseline could not score the approved run's outputs: {fault.message}")
    elif moved and not moved.tokens and not flaws:
        summary = "the model's outputs were not compared: the runs share no prompt, and this one scored no other's"
        notes.warnings.append(warning("not_compared.outputs", summary))


def _unconfirmed(old: Side, new: Side) -> Iterator[str]:
    """Disturbed clocks that show a slow server leave open whose fault that is."""
    second_boot = new.arms["speedup"].second_boot if "speedup" in new.arms else None
    if second_boot and (disturbed := crowded(second_boot)):
        yield f"the first boot was slow, and on the second {disturbed.summary}"
        return
    for test, now in new.results.items():
        if loss := measures.lost_while_disturbed(test, old, new):
            yield f"{name_of(test)} is {loss:.0%} slower than approved, but {now.summary}"
            return


def _caveats(old: Side, new: Side) -> Iterator[Finding]:
    if old.red:
        yield warning("red_approved_run", f"the approved run was red in {', '.join(old.red)}, so no worse is not good")
    judged = [test for test, result in new.results.items() if _measured(result)]
    if lacking := [name_of(test) for test in judged if test not in old.results or not _measured(old.results[test])]:
        summary = f"only part of this run was compared: the approved run did not judge {listed(lacking)}"
        yield warning("partial_approved_run", summary, len(lacking), len(judged))
    if old.machine != new.machine:
        summary = f"clocks and memory were not compared: the approved run had other hardware ({', '.join(old.machine)})"
        yield warning("not_compared.clocks", summary)
    elif untrusted := [
        name_of(test)
        for test in judged
        if test.check == "speedup"
        and test in old.results
        and any("speedup" not in side.results[test].figures for side in (old, new))
    ]:
        yield warning("not_compared.clocks", f"one of the runs has no clocks to trust for {listed(untrusted)}")


def _concluded(judgement: Comparison, notes: Notes, tests: int) -> Comparison:
    doubt = listed(notes.doubts, "; ") if notes.doubts else None
    if not notes.tests:
        doubt = doubt or "nothing to compare: no other check of this case has a result in both runs"
    by_code: dict[str, list[Flaw]] = {}
    for flaw in sorted(notes.flaws, key=lambda flaw: codes.rank("regression", flaw.code)):
        by_code.setdefault(flaw.code, []).append(flaw)
    found = tuple(
        Finding(
            code=code,
            summary=listed([flaw.summary for flaw in own], "; "),
            count=(count := sum(flaw.count for flaw in own)),
            of=own[0].of if own[0].of > 1 else max(count, tests),
        )
        for code, own in by_code.items()
    )
    if found:
        details = "\n".join("\n  ".join([flaw.summary, *flaw.lines]) for own in by_code.values() for flaw in own)
        summary = "; ".join(finding.summary for finding in found)
        judgement = replace(judgement, verdict="fail", summary=summary, details=details, findings=found, doubt=doubt)
    elif doubt:
        judgement = replace(judgement, verdict="inconclusive", summary=doubt)
    fixed = f"; fixed: {', '.join(notes.fixed)}" if notes.fixed else ""
    details = "\n".join(filter(None, [judgement.details, *(f"Changed {change}" for change in judgement.changes)]))
    return replace(judgement, summary=judgement.summary + fixed, details=details)


def _unless_intended(judgement: Comparison, run_id: str, limits: RegressionLimits) -> Comparison:
    """An acceptance names the run that it replaces, so it lapses by itself once another is approved."""
    if judgement.verdict == "pass":
        return judgement
    if limits.supersedes == run_id:
        return replace(judgement, summary=f"accepted as intended: {judgement.summary}", advisory=True)
    advice = f'If this is intended, put supersedes = "{run_id}" under [checks.regression].'
    return replace(judgement, details="\n".join(filter(None, [judgement.details, advice])))


def _measured(result: Result) -> bool:
    """A result that has no floor, or lies too close to one, still has figures to hold the next run to."""
    return result.verdict in ("pass", "fail") or (result.verdict != "error" and bool(result.figures))


def _asked_for(test: Selected, old: Side) -> bool:
    """Release 0.1.0 also judged acceptance on `repetitive` when another check only took its traffic from there."""
    return test.workload != REPETITIVE or REPETITIVE in old.matrix.workloads_of(old.case, test.check)


def _left_out(test: Selected, new: Side, narrowed: bool) -> bool:
    """Whether it is the selection that lacks this test, and not the matrix."""
    if narrowed and all(other.check != test.check for other in new.results):
        return True
    if new.case.checks.of(test.check).level == "off":
        return False
    workload = new.matrix.workloads_of(new.case, test.check).get(test.workload or "")
    return test.workload is None or (workload is not None and test.concurrency in workload.concurrency)
