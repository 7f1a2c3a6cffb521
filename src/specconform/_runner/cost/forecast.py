"""The cost of a matrix, before anything boots."""

from collections import defaultdict
from dataclasses import dataclass, field

from specconform._evidence.work import Work
from specconform._matrix.matrix import Matrix
from specconform._probing.job import Job
from specconform._probing.sampler import PromptSampler
from specconform._probing.stand_in.server import Traits
from specconform._runner import plan
from specconform._runner.cost.dry_run import BASELINE, DryRuns, guessed_traits
from specconform._runner.cost.speeds import USUAL_PACE, LikeRun
from specconform._runner.selection import jobs_for, tests_of
from specconform.checks._shared.spec import recorded_checks


@dataclass
class Forecast:
    """Its seconds are zero without a run to take speeds from."""

    work: dict[str, Work] = field(default_factory=lambda: defaultdict(Work))  # by check
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # likewise
    boot_seconds: float = 0
    gpu_seconds: float = 0
    unknown: set[str] = field(default_factory=set)  # checks
    traits: dict[str, Traits] = field(default_factory=dict)  # by group: what was assumed

    @property
    def all_seconds(self) -> float:
        return self.boot_seconds + sum(self.seconds.values())


def of_matrix(matrix: Matrix, like: LikeRun | None) -> Forecast:
    on = ((case, name) for case in matrix.cases.values() for name in recorded_checks())
    tests = (test for case, name in on if case.checks.of(name).level != "off" for test in tests_of(matrix, case, name))
    jobs = jobs_for(matrix, PromptSampler(matrix, lambda _: None), tests, {})
    forecast, dry_runs = Forecast(), DryRuns(matrix)
    for cases in plan.groups(matrix).values():
        if own := [jobs[case.id] for case in cases if case.id in jobs]:
            before = forecast.all_seconds
            _add_group(forecast, dry_runs, own, like)
            forecast.gpu_seconds += (forecast.all_seconds - before) * plan.gpu_count(matrix, cases)
    return forecast


def _add_group(forecast: Forecast, dry_runs: DryRuns, jobs: list[Job], like: LikeRun | None) -> None:
    matrix, first = dry_runs.matrix, jobs[0].case
    traits = forecast.traits[first.group] = guessed_traits(matrix, first, like)
    pace = like.speeds(first)[0].pace if like else USUAL_PACE[matrix.file.device]
    for server, by_check in dry_runs.of(jobs, traits, pace).items():
        speed = like and (like.speeds(first)[1] if server == BASELINE else like.speeds(matrix.cases[server])[0])
        if like and speed and by_check and plan.launcher_class(matrix, first).starts_servers:
            forecast.boot_seconds += speed.boot + like.seconds_per_boot
        for check, work in by_check.items():
            if work is None:
                forecast.unknown.add(check)
            else:
                forecast.work[check] += work
                forecast.seconds[check] += speed.seconds(check, work) if speed else 0
