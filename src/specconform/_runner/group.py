"""Records one group: each speculative server as the user would deploy it, and then the baseline that they share."""

import contextlib
from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial

from specconform._base import plugins
from specconform._base.errors import SetupError, SpecconformError
from specconform._evidence.run import Fault, Recording
from specconform._evidence.traffic import Stored
from specconform._matrix.matrix import Case
from specconform._probing.job import Job, Step
from specconform._probing.session import Session
from specconform._runner import plan, steps, validation
from specconform._runner.boot import Booter
from specconform._runner.context import RunContext
from specconform._runner.cost.schedule import Schedule
from specconform._runner.managed_server import ManagedServer
from specconform.checks._shared.spec import BaselineWork, all_checks, in_probe_order
from specconform.engines.engine import Engine
from specconform.launchers.prefetch import Prefetch


class Group:
    """It works through its cases once, in order. `serve` stops part of the way, with a server left running."""

    def __init__(self, context: RunContext, schedule: Schedule, jobs: Sequence[Job], upcoming: Sequence[Case]) -> None:
        self._schedule = schedule
        self._context, self._matrix, self._folder = context, context.matrix, context.folder
        self._jobs, self._waiting = jobs, deque(jobs)
        self._launcher = plan.launcher_class(self._matrix, jobs[0].case)()
        self._booter = Booter(self._folder, context.progress, self._matrix, self._launcher, jobs[0].case.model.chat)
        fetched_here = (case for case in upcoming if plan.launcher_class(self._matrix, case)._downloads_here)
        self._prefetch = Prefetch([plan.speculative(self._matrix, case) for case in fetched_here])
        self._held = contextlib.ExitStack()
        self._running: tuple[ManagedServer, list[Step]] | None = None  # the first waiting case, and its overloads
        self._opened = self._closed = False
        self.error: str | None = None

    def finish(self) -> None:
        if self._closed:
            return
        with self._working():
            self._open()
            while self._waiting:
                self._end_case()
            for server_id, jobs in self._baselines().items():
                work = BaselineWork(self._matrix, self._folder, server_id, jobs, self._context.approved_case)
                pending = steps.on_baseline(work)
                self._launcher._shares_kernels = all(step.shares_kernels for step in pending if step.cold)
                self._run_once(self._baseline(server_id, jobs[0].case), pending)
            self._schedule.store_expected(self._jobs[0].case.group)
            for job in self._jobs if self._launcher.starts_servers else ():
                if again := list(steps.on_second_boot(self._matrix, self._folder, job, self._context.approved)):
                    self._context.progress(f"{job.case.id}: it was slow; a second boot will show whether it always is")
                    self._run_once(self._speculative(job.case), again)
            self._held.close()
            self._prefetch.finish(self._context.progress)
        self.close()

    def serve(self, case: Case, *, baseline: bool = False) -> Session | Fault:
        """The case's server, after the probes that a user's own requests would disturb."""
        if not self._closed and any(job.case.id == case.id for job in self._waiting):
            with self._working():
                self._open()
                if baseline:
                    return self._baseline(
                        self._folder.server(case.id).baseline or f"{case.group}-baseline", case
                    ).session()
                while self._waiting[0].case.id != case.id:
                    self._end_case()
                return self._begin_case()[0].session()
        return Fault(kind="error", message=self.error or "its server has been stopped")

    def close(self) -> None:
        self._closed = True
        self._schedule.end(self._jobs[0].case.group)
        with contextlib.closing(self._prefetch):
            self._held.close()

    @contextlib.contextmanager
    def _working(self) -> Iterator[None]:
        """An error ends the group. It is stored, so that a merge or a replay can say why there is no evidence."""
        try:
            with self._context.progress.ticking(), plugins.explaining_mistakes():
                yield
        except BaseException as error:
            self.close()
            if not isinstance(error, SpecconformError | OSError):
                raise
            self.error = f"the run broke: {error}" if isinstance(error, OSError) else str(error)
            with contextlib.suppress(SpecconformError, OSError):
                for case_id, check in ((job.case.id, check) for job in self._jobs for check in job.checks):
                    if self._folder.recording(case_id, check, Stored) is None:
                        self._folder.write_recording(
                            case_id, check, Recording(fault=Fault(kind="error", message=self.error))
                        )

    def _open(self) -> None:
        """Fetch everything, and only then take the devices."""
        if self._opened:
            return
        self._opened = True
        gpus = plan.gpu_count(self._matrix, [job.case for job in self._jobs])
        self._launcher._require_gpus(gpus)
        for job in self._jobs:
            if problem := next(validation.missing(self._matrix, job.case), None):
                raise SetupError(problem)
        for job in self._jobs:
            self._stage(job)
        records = (self._folder.server(job.case.id) for job in self._jobs)
        self._launcher._continue_from([record for record in records if record.settings])
        self._held.enter_context(self._launcher.reserve(gpus, self._context.progress))

    def _stage(self, job: Job) -> None:
        case, earlier = job.case, self._folder.server(job.case.id)
        checks = (check for check in in_probe_order() if check.name in job.checks)
        sets = {name: job.sampler.describe(name) for check in checks for name in check.workloads(job)}
        fingerprint = self._launcher.stage(plan.speculative(self._matrix, case), self._context.progress)
        if fingerprint and earlier.fingerprint not in ("", fingerprint):
            raise SetupError(f"cannot resume {case.id}: its engine or weights have changed since it ran")
        for name in sets.keys() & earlier.prompt_sets.keys():
            if sets[name].digest != earlier.prompt_sets[name].digest:
                raise SetupError(f"cannot resume {case.id}: the prompts of {name} have changed since it ran")
        self._folder.update_server(case.id, fingerprint=fingerprint, prompt_sets=earlier.prompt_sets | sets)

    def _begin_case(self) -> tuple[ManagedServer, list[Step]]:
        if self._running is None:
            first, overloads = steps.on_speculative(self._folder, self._waiting[0], self._launcher)
            self._running = self._speculative(self._waiting[0].case), overloads
            self._running[0].run_steps(first)
        return self._running

    def _end_case(self) -> None:
        self._run_once(*self._begin_case())
        self._running = None
        self._waiting.popleft()

    def _run_once(self, server: ManagedServer, pending: Sequence[Step]) -> None:
        server.run_steps(pending)
        server.stop()

    def _speculative(self, case: Case) -> ManagedServer:
        return self._server(case, case.id, plan.speculative(self._matrix, case))

    def _baseline(self, server_id: str, case: Case) -> ManagedServer:
        return self._server(case, server_id, plan.baseline(self._matrix, case, self._folder.server(case.id).settings))

    def _server(self, case: Case, server_id: str, adapter: Engine) -> ManagedServer:
        before_step = partial(self._schedule.before, case, server_id)
        server = ManagedServer(self._booter, server_id, adapter, self._prefetch, before_step)
        self._held.callback(server.stop)
        return server

    def _baselines(self) -> dict[str, list[Job]]:
        """By id: one for each set of limits that the speculative servers reported, which is usually one."""
        records = {job.case.id: self._folder.server(job.case.id) for job in self._jobs}
        alike: dict[tuple[int, int | None] | None, list[Job]] = {}
        # A case that is added to a run comes last, so that the others keep their baseline's id.
        for job in sorted(self._jobs, key=lambda job: records[job.case.id].baseline is None):
            if settings := records[job.case.id].settings:
                alike.setdefault((settings.context, settings.max_sequences), []).append(job)
        for job in self._jobs:
            if not records[job.case.id].settings and any(all_checks()[name].probe is None for name in job.checks):
                alike.setdefault(next(iter(alike), None), []).append(job)  # such a check needs only the baseline
        first = f"{self._jobs[0].case.group}-baseline"
        by_id = {first + (f"-{n}" if n > 1 else ""): jobs for n, jobs in enumerate(alike.values(), start=1)}
        for server_id, job in ((server_id, job) for server_id, jobs in by_id.items() for job in jobs):
            self._folder.update_server(job.case.id, baseline=server_id)
        return by_id
