"""Which timing failures a second boot must confirm. A healthy run has none."""

from specconform._checks import cold_start, regression, speedup
from specconform._checks.verdict import results_of
from specconform._evidence.run import Arms, Selected
from specconform._evidence.speedup import Speeds
from specconform._matrix.matrix import Matrix
from specconform._probes import PROBES
from specconform._probes.probe import Job
from specconform._runner.approved import Approved, Sides
from specconform._runner.folder import SECOND_BOOT, RunFolder
from specconform._runner.order import Order
from specconform._runner.visit import Step


def steps(matrix: Matrix, folder: RunFolder, order: Order, approved: Approved | None) -> list[Step]:
    job, case = order.job, order.job.case
    if case.engine.url:
        return []  # it would be the same boot, with the same prompts now in its cache

    def could_block(check: str, workload: str | None) -> bool:
        gated = check in order.probe_names and case.checks.of(check).level == "gate"
        return gated and not matrix.known_issue(case.id, check, workload)

    found = []
    probe = PROBES["cold_start"]
    if could_block(probe.name, None) and cold_start.needs_second_boot(
        folder.arms(case.id, probe), case.checks.cold_start
    ):
        found.append(Step(probe.name + SECOND_BOOT, probe.on_speculative, job, cold=True))
    probe, rival = PROBES["speedup"], matrix.rival(case)
    arms = folder.arms(case.id, probe, rival.id if rival else None)
    if probe.on_baseline and arms.speculative.evidence:
        loads = [load for load in job.loads(probe.name) if could_block(probe.name, load[0])]
        slow = {
            *speedup.to_confirm(arms, case, loads),
            *(_slower_than(approved, folder, job, arms) if approved else ()),
        }
        if samples := tuple(s for s in arms.speculative.evidence.samples if (s.workload, s.concurrency) in slow):
            found.append(Step(probe.name + SECOND_BOOT, probe.on_baseline, [(job, Speeds(samples=samples))]))
    return found


def _slower_than(
    approved: Approved, folder: RunFolder, job: Job, arms: Arms[Speeds, Speeds]
) -> list[tuple[str | None, int | None]]:
    case, results = job.case, []
    for workload, concurrency in job.loads("speedup"):
        test = Selected(case=case.id, check="speedup", workload=workload, concurrency=concurrency)
        results += results_of(speedup.pays_off(arms, case, workload, concurrency), test, case.checks.speedup, None)
    now = Sides(folder).of(case.id, results)
    runs = regression.BothRuns(approved.side(case.id), now, case.checks.regression, narrowed=True)
    return [(test.workload, test.concurrency) for test in regression.to_confirm(runs)]
