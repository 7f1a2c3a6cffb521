"""Which timing failures a second boot must confirm. A healthy run has none."""

from specconform._checks import cold_start, regression, speedup
from specconform._evidence.speedup import Speeds
from specconform._matrix.matrix import Matrix
from specconform._probes import PROBES
from specconform._runner.approved import Approved, Sides
from specconform._runner.folder import SECOND_BOOT, RunFolder
from specconform._runner.order import Order
from specconform._runner.results import judge
from specconform._runner.visit import Step


def steps(matrix: Matrix, folder: RunFolder, order: Order, approved: Approved | None) -> list[Step]:
    job, case = order.job, order.job.case
    if case.engine.url:
        return []  # it would be the same boot, with the same prompts now in its cache
    timed = [test for test in job.tests if test.check in order.probe_names & {"cold_start", "speedup"}]
    results = {test: judge(matrix, folder, test) for test in timed}
    blocking = [test for test, result in results.items() if result.blocks]
    worse = []
    if approved and results:
        now = Sides(folder).of(case.id, results.values())
        worse = regression.to_confirm(regression.BothRuns(approved.side(case.id), now, case.checks.regression, True))

    found = []
    probe = PROBES["cold_start"]
    in_doubt = any(test.check == probe.name for test in (*blocking, *worse))
    if (
        in_doubt
        and probe.on_speculative
        and cold_start.needs_second_boot(folder.arms(case.id, probe), case.checks.cold_start)
    ):
        found.append(Step(probe.name + SECOND_BOOT, probe.on_speculative, job, cold=True))
    probe, rival = PROBES["speedup"], matrix.rival(case)
    arms = folder.arms(case.id, probe, rival.id if rival else None)
    if probe.on_baseline and arms.speculative.evidence:
        loads = [(test.workload, test.concurrency) for test in blocking if test.workload and test.concurrency]
        slow = {*speedup.to_confirm(arms, case, loads), *((test.workload, test.concurrency) for test in worse)}
        if samples := tuple(s for s in arms.speculative.evidence.samples if (s.workload, s.concurrency) in slow):
            found.append(Step(probe.name + SECOND_BOOT, probe.on_baseline, [(job, Speeds(samples=samples))]))
    return found
