"""Real runs, sorted by set-up and judged by today's checks."""

import tarfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from specconform._base.errors import InputError
from specconform._evidence.folder import RunFolder
from specconform._evidence.run import REGRESSION, Arms, Recording, Selected
from specconform._evidence.served import SERVED
from specconform._evidence.verdict import Result
from specconform._matrix.matrix import Case
from specconform._matrix.schema import KnownIssue
from specconform._probing.job import Job
from specconform._probing.sampler import PromptSampler
from specconform._verdict.decision import results_of
from specconform.checks._shared.comparison import CaseInRun, recorded_matrix
from specconform.checks._shared.contention import CONTENTION
from specconform.checks._shared.spec import all_checks, recorded_checks
from specconform.checks.regression import judge as regression
from specconform.checks.regression.settings import RegressionSettings

Evidence = Arms[Any, Any]

# Reds that are true: see docs/bugs.md. They are excused as an operator would excuse them.
_ENGINE_BUGS = {
    "llamacpp": [
        ("stopping", "lost_text.context_edge", "text is lost at the context edge"),
        ("logprobs", "invalid_logprob", "accepted tokens get a logprob of 0"),
    ],
    "vllm": [
        ("stopping", "extra_ids.stop_string", "ids and usage run past a stop string"),
        ("stopping", "wrong_text.several_stop_strings", "the wrong one of two stop strings counts"),
    ],
}


@dataclass(frozen=True)
class Judged:
    arms: Evidence
    result: Result


class Run:
    def __init__(self, path: Path) -> None:
        self.name, self._folder = path.name, RunFolder(path)
        self.manifest = self._folder.manifest()
        self.matrix = recorded_matrix(self.manifest)
        self.sampler = PromptSampler(self.matrix, lambda _: None)
        self.has_all_probes = any(path.glob(f"servers/*/{SERVED}.json"))
        self._tests = [test for test in self._folder.selection() if test.check in recorded_checks()]

    def cases(self) -> list["Recorded"]:
        cases = []
        for case in self.matrix.cases.values():
            tests = [test for test in self._tests if test.case == case.id and case.checks.of(test.check).level != "off"]
            arms = {check: all_checks()[check].arms(self._folder, case.id) for check in {test.check for test in tests}}
            ended = {
                test: judge(case, test, arms[test.check]) for test in tests if _ended(arms[test.check], test.check)
            }
            if judged := {test: each for test, each in ended.items() if not _timed_on_a_shared_gpu(each.result)}:
                cases.append(Recorded(self, case, judged))
        return cases


def _kind(case: Case) -> str:
    return case.engine.kind or case.engine_name


def _ended(arms: Evidence, check: str) -> bool:
    """A probe that the run was cut off in, or before, says nothing either way."""
    probe, evidence = all_checks()[check], arms.speculative.complete
    compared = probe.baseline_probe and evidence and probe.needs_baseline(evidence)
    needed = [arms.speculative, *([arms.baseline] if compared else [])]
    return bool(arms.speculative.fault) or all(each.finished or each.fault for each in needed)


def _timed_on_a_shared_gpu(result: Result) -> bool:
    """The gate is right to refuse such timings, so they count neither as a false alarm nor as a pass."""
    return result.verdict == "inconclusive" and result.metrics.get(CONTENTION) == "gpu"


@dataclass(eq=False)
class Recorded:
    """One case in one run."""

    run: Run
    case: Case
    tests: dict[Selected, Judged]
    twins: list["Recorded"] = field(default_factory=list)  # other boots of it that got the same requests

    @property
    def set_up(self) -> str:
        """Runs with fewer probes are kept apart, or they would thin out the false alarms of the others."""
        name = f"{_kind(self.case)}-{self.case.model_name}, {self.case.device.upper()}, {self.profile}"
        return f"{name}, all probes" if self.run.has_all_probes else name

    @property
    def profile(self) -> str:
        return self.run.matrix.file.profile

    @property
    def fault(self) -> str | None:
        """A healthy draft is named after its method."""
        name = self.case.draft_name
        return None if name == self.case.draft.method else name.removeprefix("planted-")

    @cached_property
    def job(self) -> Job:
        return Job(self.case, self.run.matrix.sizes, self.run.sampler, list(self.tests))

    def tests_of(self, check: str) -> list[Selected]:
        return [test for test in self.tests if test.check == check]

    def side(self, tests: Mapping[Selected, Judged]) -> CaseInRun:
        """What `regression` sees of a run with these results."""
        server, manifest = next(iter(tests.values())).arms.server, self.run.manifest
        results = {test: judged.result for test, judged in tests.items()}
        arms: dict[str, Evidence] = {}
        for test, judged in tests.items():
            arms[test.check] = _joined(arms.get(test.check, judged.arms), judged.arms)
        return CaseInRun(manifest.started, self.run.matrix, self.case, server, manifest.hardware, results, arms)


def _joined(one: Evidence, other: Evidence) -> Evidence:
    """A test that was drawn has the samples of its own load alone."""

    def both(first: Recording[Any] | None, second: Recording[Any] | None) -> Any:
        if first is second or not (first and first.evidence and second and second.evidence):
            return first or second
        samples = (*first.evidence.samples, *second.evidence.samples)
        return first.model_copy(update={"evidence": first.evidence.model_copy(update={"samples": samples})})

    if one is other:
        return one
    return replace(
        one, **{arm: both(getattr(one, arm), getattr(other, arm)) for arm in ("speculative", "baseline", "second_boot")}
    )


def read(paths: Sequence[Path], scratch: Path) -> list[Recorded]:
    """Each path is a run folder, a folder of them, or an archive of either."""
    cases = [recorded for folder in _run_folders(paths, scratch) for recorded in Run(folder).cases()]
    for alike in grouped(cases, lambda each: f"{each.set_up} {each.case.id}").values():
        for one in alike:
            same = (other for other in alike if other.run.sampler.seed == one.run.sampler.seed and other is not one)
            one.twins = [other for other in same if other.tests_of("speedup") and one.tests_of("speedup")]
    return cases


def _run_folders(paths: Sequence[Path], scratch: Path) -> Iterator[Path]:
    for number, path in enumerate(paths):
        folder = path
        if path.is_file() and tarfile.is_tarfile(path):
            with tarfile.open(path) as archive:
                archive.extractall(folder := scratch / str(number), filter="data")
        if not (found := sorted(folder.glob("run.json")) or sorted(folder.glob("*/run.json"))):
            raise InputError(f"{path}: holds no run folder")
        yield from (manifest.parent for manifest in found)


def grouped(cases: Iterable[Recorded], key: Callable[[Recorded], str]) -> dict[str, list[Recorded]]:
    groups: dict[str, list[Recorded]] = {}
    for recorded in cases:
        groups.setdefault(key(recorded), []).append(recorded)
    return groups


def judge(case: Case, test: Selected, arms: Evidence) -> Judged:
    judgement = all_checks()[test.check].judge(arms, case, test)
    bugs = (bug for bug in _ENGINE_BUGS.get(_kind(case), ()) if bug[0] == test.check)
    issues = [KnownIssue(case="*", check=check, finding=[code], reason=reason) for check, code, reason in bugs]
    return Judged(arms, results_of(judgement, test, case.checks.of(test.check), issues)[0])


def to_confirm(approved: CaseInRun, now: CaseInRun) -> list[Selected]:
    return regression.to_confirm(
        regression.BothRuns(approved, now, now.case.settings(RegressionSettings), narrowed=True)
    )


def compare(approved: CaseInRun, now: CaseInRun) -> Result:
    limits = now.case.settings(RegressionSettings)
    judgement = regression.no_worse(regression.BothRuns(approved, now, limits, narrowed=True))
    return results_of(judgement, Selected(case=now.case.id, check=REGRESSION), limits)[0]
