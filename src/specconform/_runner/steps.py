"""Which probes each server of a group still has to run. What the run folder holds already is not recorded again."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from specconform._evidence.folder import SECOND_BOOT, RunFolder
from specconform._evidence.run import Fault, Recording, load_name
from specconform._evidence.traffic import Stored
from specconform._matrix.matrix import Matrix
from specconform._probing import user_code
from specconform._probing.job import Job, PairedFunction, Step
from specconform._probing.session import Session
from specconform._runner.approved import Approved, RunReader
from specconform._runner.results import results_of_test
from specconform.checks._shared.contention import disturbed_timings
from specconform.checks._shared.spec import BaselineWork, CheckSpec, all_checks, in_probe_order
from specconform.checks.regression import judge as regression
from specconform.checks.regression.settings import RegressionSettings
from specconform.launchers.launcher import Launcher

_NOT_OURS = Fault(
    kind="unsupported", message="a server that something else started cannot be booted cold or overloaded"
)


def on_speculative(folder: RunFolder, job: Job, launcher: Launcher) -> tuple[list[Step], list[Step]]:
    """The steps that come before the user's own tests, and those that overload the server."""
    case_id, steps, overloads = job.case.id, list[Step](), list[Step]()
    for check in (check for check in in_probe_order() if check.name in job.checks):
        covers = tuple(load_name(*load) for load in job.loads(check.name))
        if (check.cold or check.overloads) and not launcher.starts_servers:
            folder.write_recording(case_id, check.name, Recording(fault=_NOT_OURS))
        elif check.probe and not _is_done(folder, case_id, check.name, covers, timed=check.timed):
            if baseline := folder.server(case_id).baseline:
                folder.forget(baseline, check.name)  # it has not seen what this probe will write
            folder.forget(case_id, check.name + SECOND_BOOT)
            step = Step(check.name, partial(_probe, folder, check, job), check.cold, covers, check.replies_scored)
            (overloads if check.overloads else steps).append(step)
    return [*steps, *_paired(folder, case_id, job.paired)], overloads


def on_baseline(work: BaselineWork) -> list[Step]:
    steps, overloads = list[Step](), list[Step]()
    last: list[Step] = []
    for check in in_probe_order():
        own = replace(work, jobs=[_sized(work.folder, check, job) for job in work.jobs])
        (overloads if check.overloads else steps).extend([*check.baseline_steps(own), *_repeated(check, own)])
        last += check.last_baseline_steps(own)
    paired = {each.name: each for job in work.jobs for each in job.paired}
    return [*steps, *_paired(work.folder, work.server_id, paired.values()), *overloads, *last]


def on_second_boot(matrix: Matrix, folder: RunFolder, job: Job, approved: Approved | None) -> Iterator[Step]:
    """A second boot confirms the timings that would turn the gate red. A healthy run has none."""
    case, checks = job.case, all_checks()
    timed = (test for test in job.tests if test.check in job.checks and checks[test.check].second_boot)
    results = {test: results_of_test(matrix, folder, test)[0] for test in timed}
    red, worse = [test for test, result in results.items() if result.blocks], []
    if approved and results:
        now = RunReader(folder).of(case.id, results.values())
        worse = regression.to_confirm(
            regression.BothRuns(approved.side(case.id), now, case.settings(RegressionSettings), True)
        )
    for check in in_probe_order():
        own = [[test for test in tests if test.check == check.name] for tests in (red, worse)]
        if check.second_boot and any(own):
            arms = check.arms(folder, case.id, check.rival(matrix, case))
            step = check.second_boot(_sized(folder, check, job), arms, own[0], own[1])
            yield from [step] if step and not _is_done(folder, case.id, step.name) else ()


def _repeated(check: CheckSpec[Any, Any], work: BaselineWork) -> Iterator[Step]:
    earlier = []
    for job in (job for job in work.jobs if check.baseline_probe and check.name in job.checks):
        recording = work.folder.recording(job.case.id, check.name, check.evidence)
        usable = recording and (recording.evidence if check.keeps_partial_results else recording.complete)
        earlier += [(job, usable)] if usable and check.needs_baseline(usable) else []
    stored = work.folder.recording(work.server_id, check.name, check.baseline_evidence) or Recording()
    served = (job.case.id in stored.covers or check.baseline_covers(stored.evidence, ours) for job, ours in earlier)
    if check.baseline_probe and earlier and not (stored.complete and all(served)):
        covers = tuple(job.case.id for job, _ in earlier)
        step = Step(check.name, _bound(check.baseline_probe, earlier), check.cold, covers, check.replies_scored)
        yield replace(step, shares_kernels=all(check.shares_kernels(ours) for _, ours in earlier))


def _paired(folder: RunFolder, server_id: str, functions: Iterable[PairedFunction]) -> Iterator[Step]:
    for each in functions:
        stored = folder.recording(server_id, each.name, Stored)
        edited = stored and stored.covers and each.digest not in stored.covers  # so its fault is out of date too
        if edited or not _is_done(folder, server_id, each.name):
            yield user_code.step_of(each, server_id)


def _sized(folder: RunFolder, check: CheckSpec[Any, Any], job: Job) -> Job:
    """With the samples that a budget has left to this check."""
    return replace(job, sizes=replace(job.sizes, share=folder.server(job.case.id).shares.get(check.name, 1)))


def _probe(folder: RunFolder, check: CheckSpec[Any, Any], job: Job, session: Session) -> Iterator[Stored]:
    assert check.probe
    return check.probe(session, _sized(folder, check, job))


def _bound(probe: Callable[[Session, Any], Iterator[Stored]], given: object) -> Callable[[Session], Iterator[Stored]]:
    return lambda session: probe(session, given)


def _is_done(folder: RunFolder, server_id: str, name: str, covers: Sequence[str] = (), *, timed: bool = False) -> bool:
    recording = folder.recording(server_id, name, Stored)
    if not recording or not recording.finished:
        return bool(recording and recording.fault and recording.fault.kind != "error")
    # Timings go in pairs, so all are taken again if those of the baseline or a second boot were disturbed.
    places = (server_id, name), (server_id, name + SECOND_BOOT), (folder.server(server_id).baseline or server_id, name)
    recordings = (folder.recording(*place, Stored) for place in places if timed)
    return set(covers) <= set(recording.covers) and not disturbed_timings(*filter(None, recordings))
