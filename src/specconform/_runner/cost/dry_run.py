"""Counts a group's work by running the real probes against a stand-in server, so that no estimate can go stale."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from specconform._base.errors import SpecconformError
from specconform._evidence.folder import RunFolder
from specconform._evidence.run import Recording
from specconform._evidence.traffic import Stored
from specconform._evidence.work import Pace, Work
from specconform._matrix.matrix import Case, Matrix
from specconform._matrix.schema import Workload
from specconform._probing.job import Job, Step
from specconform._probing.reply_sample import ReplySample
from specconform._probing.sampler import PromptSampler
from specconform._probing.session import Session
from specconform._probing.stand_in.model import Vocabulary
from specconform._probing.stand_in.server import Server, Traits
from specconform._probing.stand_in.session import session_with
from specconform._prompts import Pool
from specconform._prompts.named import public_sets
from specconform._runner import plan, steps
from specconform._runner.cost.speeds import LikeRun
from specconform._runner.managed_server import keep_sample
from specconform.checks._shared.spec import BaselineWork, all_checks
from specconform.engines.engine import Engine

BASELINE = "baseline"
ByCheck = dict[str, Work | None]  # None where it cannot be known, as for a check of another package
GroupWork = dict[str, ByCheck]  # by case id, or BASELINE

S = TypeVar("S", bound=Stored)

_UNKNOWN_CONTEXT = 32768
_LARGEST_FILE_READ = 2**26
_ANY_PROMPTS = "bundled-chat"


def guessed_traits(matrix: Matrix, case: Case, like: LikeRun | None) -> Traits:
    adapter = plan.speculative(matrix, case)
    arguments, context = " ".join(adapter.deployment.args), adapter.context() or _UNKNOWN_CONTEXT
    thinks, calls = (bool(re.search(flag, arguments)) for flag in ("reasoning.(parser|format)", "tool.call.parser"))
    guessed = Traits(context, adapter.deployment.max_sequences, thinks=thinks, calls_tools=calls or thinks)
    return like.traits(case, guessed) if like else guessed


def shown_traits(session: Session, guessed: Traits) -> Traits:
    settings, thinks = session.settings, session.thinking.thinks
    limits = settings.context, settings.max_sequences, settings.kv_tokens, session.client.cache_block(settings)
    return Traits(*limits, thinks, guessed.calls_tools or thinks, session.layout)


class _OfflineSampler(PromptSampler):
    """Bundled prompts stand in for those that would have to be downloaded, or take long to read."""

    def _load(self, name: str, workload: Workload) -> Pool:
        if workload.path:
            with contextlib.suppress(SpecconformError, OSError):  # the run itself says what is wrong with it
                if self._matrix.local(workload.path).stat().st_size <= _LARGEST_FILE_READ:
                    return super()._load(name, workload)
        public = public_sets().get(workload.dataset or name)
        dataset = _ANY_PROMPTS if workload.path else public.offline if public else workload.dataset
        return super()._load("chat", workload.model_copy(update={"path": None, "dataset": dataset}))


class _FolderInMemory(RunFolder):
    def __init__(self) -> None:
        self._files: dict[str, Any] = {}

    def _write(self, name: str, stored: Stored, indent: int | None = None) -> None:
        self._files[name] = stored

    def _read(self, name: str, model: type[S]) -> S | None:
        return self._files.get(name)

    def forget(self, server_id: str, name: str) -> None:
        pass


@dataclass
class DryRuns:
    """Cases and groups that send the same traffic are run only once. So is a sweep over k, at its largest."""

    matrix: Matrix
    _known: dict[object, list[ByCheck]] = field(default_factory=dict)
    _signatures: dict[str, str] = field(default_factory=dict)  # by case

    def __post_init__(self) -> None:
        self._sampler, self._vocabulary = _OfflineSampler(self.matrix, lambda _: None), Vocabulary()

    def of(self, jobs: Sequence[Job], traits: Traits, pace: Pace, share: float = 1) -> GroupWork:
        """`pace` matters only to the probes that end by the clock. `share` is that of `Sizes`."""
        self._signatures |= {job.case.id: self._signature(job) for job in jobs if job.case.id not in self._signatures}
        signatures = {job.case.id: self._signatures[job.case.id] for job in jobs}
        distinct = {signatures[job.case.id]: job for job in sorted(jobs, key=lambda job: job.case.k)}
        if (key := (*((name, job.case.k) for name, job in distinct.items()), traits, share)) not in self._known:
            self._known[key] = list(self._run(list(distinct.values()), traits, pace, share))
        *own, baseline = self._known[key]
        by_signature = dict(zip(distinct, own, strict=True))
        return {case_id: by_signature[each] for case_id, each in signatures.items()} | {BASELINE: baseline}

    def _signature(self, job: Job) -> str:
        case, loads = job.case, [(test.check, test.load) for test in job.tests]
        engine = type(plan.speculative(self.matrix, case)), case.engine.launcher_name == "attached"
        return repr((engine, case.is_prompt_lookup, case.model.chat, case.checks.model_dump(), loads))

    def _run(self, jobs: list[Job], traits: Traits, pace: Pace, share: float) -> Iterator[ByCheck]:
        matrix, folder, first = self.matrix, _FolderInMemory(), jobs[0].case
        launcher, unknown = plan.launcher_class(matrix, first)(), set[str]()
        jobs = [replace(job, sampler=self._sampler, paired=()) for job in jobs]
        for job in jobs:
            shares = dict.fromkeys(job.checks, share)
            folder.update_server(job.case.id, baseline=BASELINE, shares=shares)
            pending = [step for part in steps.on_speculative(folder, job, launcher) for step in part]
            own = self._serve(folder, job.case.id, plan.speculative(matrix, job.case), job, pending, traits, pace)
            unknown |= {name for name, work in own.items() if work is None and all_checks()[name].baseline_probe}
            yield own
        pending = steps.on_baseline(BaselineWork(matrix, folder, BASELINE, jobs, lambda _: None))
        baseline = self._serve(folder, BASELINE, plan.baseline(matrix, first), jobs[0], pending, traits, pace)
        yield baseline | dict.fromkeys(unknown)

    def _serve(
        self,
        folder: RunFolder,
        name: str,
        adapter: Engine,
        job: Job,
        pending: Iterable[Step],
        traits: Traits,
        pace: Pace,
    ) -> ByCheck:
        speculation, found = adapter.deployment.speculation, ByCheck()
        k = speculation.k if speculation else 0
        server = Server(traits, k, pace, self._vocabulary, adapter.client._logprobs_cost)
        with session_with(server, adapter, chat=job.case.model.chat) as session:
            for step in pending:
                check, server.work = all_checks()[step.name.partition(".")[0]], Work()
                if check.seconds:
                    found[check.name] = Work(seconds=check.seconds(job.case))
                elif check.shows_speculation and _record(folder, name, session, step, job):
                    found[check.name] = server.work + (found.get(check.name) or Work())
                else:  # another package's code is not ours to call without a server
                    found[check.name] = None
        return found


def _record(folder: RunFolder, server_id: str, session: Session, step: Step, job: Job) -> bool:
    """Whether the probe ran to its end. If not, the run itself will say why."""
    session.sample = ReplySample(step.name, job.sampler.seed) if step.sampled else None
    try:
        *_, evidence = None, *step.run(session)
    except Exception:
        return False
    folder.write_recording(server_id, step.name, Recording[Any](evidence=evidence, finished=True, covers=step.covers))
    if session.sample:
        keep_sample(folder, server_id, session.sample)
    return True
