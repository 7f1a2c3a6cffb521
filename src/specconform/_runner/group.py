"""Records one group: each speculative server as the user would deploy it, and then the baseline that they share."""

import contextlib
import hashlib
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from specconform._base.errors import SetupError, SpecconformError
from specconform._base.progress import Ticker
from specconform._checks import contention
from specconform._engines.recipe import Recipe, Weights
from specconform._evidence.run import Fault, Recording
from specconform._evidence.traffic import Stored
from specconform._launch import container, machine
from specconform._matrix.matrix import Case, Matrix
from specconform._probes import PROBES
from specconform._probes.session import Session
from specconform._runner import cross_scoring, plan, second_boot, validation
from specconform._runner.approved import Approved
from specconform._runner.boot import Booter
from specconform._runner.folder import SECOND_BOOT, RunFolder
from specconform._runner.order import Order, with_rivals
from specconform._runner.prefetch import Prefetch
from specconform._runner.visit import Live, Pause, Step, visit

_NOT_OURS = Fault(
    kind="unsupported", message="a server that something else started cannot be booted cold or overloaded"
)


class Group:
    """Works only as far as it is asked to, and never twice. What the folder holds already is not recorded again."""

    def __init__(
        self,
        matrix: Matrix,
        orders: Sequence[Order],
        folder: RunFolder,
        ticker: Ticker,
        upcoming: Sequence[Case],
        approved: Approved | None,
    ) -> None:
        self._approved = approved
        self._prefetch = Prefetch([plan.speculative(matrix, case) for case in upcoming])
        orders = with_rivals(matrix, orders)
        self._matrix, self._orders, self._folder, self._ticker = matrix, orders, folder, ticker
        self._wanted: str | None = None
        self._work = self._record()
        self.error: str | None = None

    def finish(self) -> None:
        self._advance(None)

    def live(self, case_id: str) -> Session | Fault:
        return self._advance(case_id) or Fault(kind="error", message=self.error or "its server has been stopped")

    def close(self) -> None:
        self._work.close()

    def _advance(self, wanted: str | None) -> Session | Fault | None:
        self._wanted = wanted
        with self._ticker.ticking():
            try:
                return next(self._work, None)
            except SpecconformError as error:
                self.error = str(error)
            except OSError as error:
                self.error = f"the run broke: {error}"
        with contextlib.suppress(SpecconformError, OSError):
            self._keep(Fault(kind="error", message=self.error))
        return None

    def _keep(self, fault: Fault) -> None:
        """So that a merge or a replay can still say why there is no evidence."""
        for order in self._orders:
            for probe in order.probes:
                if self._folder.recording(order.job.case.id, probe.name, Stored) is None:
                    self._folder.write_recording(order.job.case.id, probe.name, Recording(fault=fault))

    def _record(self) -> Live:
        first = self._orders[0].job.case
        gpu_count = plan.baseline(self._matrix, first).gpu_count() if self._matrix.file.device == "gpu" else 0
        if gpu_count and not first.engine.url:
            machine.require_gpus(gpu_count)
        for order in self._orders:
            if problem := next(validation.missing(self._matrix, order.job.case), None):
                raise SetupError(problem)
        image = self._prepare()
        with contextlib.closing(self._prefetch):
            yield from self._on_devices(gpu_count, image)
            self._prefetch.finish(self._ticker)

    def _on_devices(self, gpu_count: int, image: str | None) -> Live:
        first = self._orders[0].job.case
        with contextlib.ExitStack() as held:
            gpus = [] if first.engine.url else held.enter_context(machine.lease(gpu_count, self._ticker))
            file = self._matrix.file
            booter = Booter(self._folder, self._ticker, file.timeouts, file.watchdog, gpus, image, first.model.chat)
            for order in self._orders:
                yield from self._speculative(booter, order)
            yield from self._baselines(booter)
            yield from self._second_boots(booter)

    def _prepare(self) -> str | None:
        """Fetch everything, before a device is taken. Returns the image, pinned."""
        engine = self._orders[0].job.case.engine
        prompt_sets = [
            {name: order.job.supply.describe(name) for name in self._workloads(order)} for order in self._orders
        ]
        image = container.provide_image(engine.image, self._ticker) if engine.image else None
        fetched: set[Weights] = set()
        for order, sets in zip(self._orders, prompt_sets, strict=True):
            case, recipe = order.job.case, plan.speculative(self._matrix, order.job.case)
            if not engine.url and not fetched.issuperset(recipe.deployment.weights):
                recipe.prepare(self._ticker)
                fetched.update(recipe.deployment.weights)
            fingerprint, earlier = _fingerprint(recipe, image), self._folder.server(case.id)
            if earlier.fingerprint not in ("", fingerprint):
                raise SetupError(f"cannot resume {case.id}: its engine or weights have changed since it ran")
            for name in sets.keys() & earlier.prompt_sets.keys():
                if sets[name].digest != earlier.prompt_sets[name].digest:
                    raise SetupError(f"cannot resume {case.id}: the prompts of {name} have changed since it ran")
            self._folder.update_server(case.id, fingerprint=fingerprint, prompt_sets=earlier.prompt_sets | sets)
        return image

    def _workloads(self, order: Order) -> list[str]:
        return list(dict.fromkeys(name for probe in order.probes for name in probe.workloads(order.job)))

    def _done(self, server_id: str, name: str, evidence: Any, covers: tuple[str, ...] = ()) -> bool:
        recording = self._folder.recording(server_id, name, evidence)
        if recording and recording.finished:
            # Timings go in pairs, so all are taken again if those of the baseline or a second boot were disturbed.
            baseline = self._folder.server(server_id).baseline or server_id
            places = (server_id, name), (server_id, name + SECOND_BOOT), (baseline, name)
            timed = (self._folder.recording(*place, Stored) for place in places if name in contention.TIMED_PROBES)
            return set(covers) <= set(recording.covers) and not contention.crowded(*filter(None, timed))
        return bool(recording and recording.fault and recording.fault.kind != "error")

    def _speculative(self, booter: Booter, order: Order) -> Live:
        case = order.job.case
        steps: list[Step | Pause] = []
        overloads: list[Step] = []
        for probe in order.probes:
            if probe.on_speculative is None:
                continue
            tests = (test for test in order.job.tests if test.check == probe.name and test.workload)
            covers = tuple(f"{test.workload} at {test.concurrency}" for test in tests)
            if probe.needs_own_server and case.engine.url:
                self._folder.write_recording(case.id, probe.name, Recording(fault=_NOT_OURS))
            elif not self._done(case.id, probe.name, probe.evidence, covers):
                if baseline := self._folder.server(case.id).baseline:
                    self._folder.forget(baseline, probe.name)  # it has not seen what this probe will write
                self._folder.forget(case.id, probe.name + SECOND_BOOT)
                step = Step(probe.name, probe.on_speculative, order.job, cold=probe.name == "cold_start", covers=covers)
                (overloads if probe.overloads else steps).append(step)
        if order.live:
            steps.append(Pause(lambda: self._wanted == case.id))
        yield from visit(booter, case.id, plan.speculative(self._matrix, case), [*steps, *overloads], self._prefetch)

    def _baselines(self, booter: Booter) -> Live:
        """One for each set of limits that the speculative servers reported: usually one."""
        alike: dict[tuple[int, int | None] | None, list[Order]] = {}
        for order in self._orders:
            if settings := self._folder.server(order.job.case.id).settings:
                alike.setdefault((settings.context, settings.max_sequences), []).append(order)
        for order in self._orders:
            if "quality" in order.probe_names and not self._folder.server(order.job.case.id).settings:
                alike.setdefault(next(iter(alike), None), []).append(order)  # it needs only the baseline
        for number, orders in enumerate(alike.values(), start=1):
            case = orders[0].job.case
            server_id = f"{case.group}-baseline{f'-{number}' if number > 1 else ''}"
            for order in orders:
                self._folder.update_server(order.job.case.id, baseline=server_id)
            recipe = plan.baseline(self._matrix, case, self._folder.server(case.id).settings)
            yield from visit(booter, server_id, recipe, list(self._baseline_steps(server_id, orders)), self._prefetch)

    def _baseline_steps(self, server_id: str, orders: list[Order]) -> Iterator[Step]:
        for probe in PROBES.values():
            if probe.name == "quality":
                yield from cross_scoring.of_reference(self._matrix, self._folder, server_id, orders)
                if self._approved:
                    yield from cross_scoring.of_approved_run(self._folder, server_id, orders, self._approved)
            earlier = []
            for order in orders:
                recording = self._folder.recording(order.job.case.id, probe.name, probe.evidence)
                usable = recording and (recording.finished or probe.piecemeal)
                if (
                    probe in order.probes
                    and recording
                    and recording.evidence
                    and usable
                    and probe.needs_baseline(recording.evidence)
                ):
                    earlier.append((order.job, recording.evidence))
            cases = tuple(job.case.id for job, _ in earlier)
            stored = self._folder.recording(server_id, probe.name, probe.baseline_evidence)
            if probe.on_baseline and earlier and not (stored and stored.finished and set(cases) <= set(stored.covers)):
                yield Step(probe.name, probe.on_baseline, earlier, cold=probe.name == "cold_start", covers=cases)

    def _second_boots(self, booter: Booter) -> Live:
        for order in self._orders:
            case = order.job.case
            steps = second_boot.steps(self._matrix, self._folder, order, self._approved)
            if steps := [step for step in steps if not self._done(case.id, step.name, Stored)]:
                self._ticker(f"{case.id}: it was slow; a second boot will show whether it always is")
                yield from visit(booter, case.id, plan.speculative(self._matrix, case), [*steps], self._prefetch)


def _fingerprint(recipe: Recipe, image: str | None) -> str:
    """Of what the matrix does not show: the program, the image and the local weights."""
    program = shutil.which(next(iter(recipe.executable()), "")) if not image else None
    paths = [] if recipe.deployment.engine.url else [*recipe.files(), *([Path(program)] if program else [])]
    files = [file for path in paths for file in (sorted(path.iterdir()) if path.is_dir() else [path]) if file.is_file()]
    stamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return hashlib.sha256(repr((image, stamps)).encode()).hexdigest()[:16]
