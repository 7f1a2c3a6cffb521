"""Which timing failures a second boot must confirm. A healthy run has none."""

from specconform._checks import cold_start, speedup
from specconform._evidence.speedup import Speeds
from specconform._matrix.matrix import Matrix
from specconform._probes import PROBES
from specconform._runner.folder import SECOND_BOOT, RunFolder
from specconform._runner.order import Order
from specconform._runner.visit import Step


def steps(matrix: Matrix, folder: RunFolder, order: Order) -> list[Step]:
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
    if loads := [load for load in job.loads(probe.name) if could_block(probe.name, load[0])]:
        slow = speedup.to_confirm(folder.arms(case.id, probe, rival.id if rival else None), case, loads)
        if slow and probe.on_baseline:
            found.append(Step(probe.name + SECOND_BOOT, probe.on_baseline, [(job, Speeds(samples=tuple(slow)))]))
    return found
