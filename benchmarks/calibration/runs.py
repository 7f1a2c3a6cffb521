"""Real runs, sorted by set-up and judged by today's suites."""

import importlib
import inspect
import tarfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from specconform._base.errors import InputError
from specconform._checks import regression
from specconform._checks.judgement import Judgement
from specconform._checks.regression.side import REGRESSION, Side
from specconform._checks.verdict import results_of
from specconform._evidence.run import Arms, Recording, Selected
from specconform._evidence.verdict import Result
from specconform._matrix.matrix import Case
from specconform._matrix.schema import KnownIssue
from specconform._probes import PROBES
from specconform._probes.probe import Job
from specconform._probes.supply import Supply
from specconform._runner.earlier import recorded_matrix
from specconform._runner.folder import RunFolder

Evidence = Arms[Any, Any]

# Reds that are true: see docs/bugs.md. They are excused as an operator would excuse them.
_ENGINE_BUGS = {
    "llamacpp": [("stopping", "lost_text.context_edge", "text is lost at the context edge")],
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
        self.supply = Supply(self.matrix, lambda _: None)
        self._tests = [test for test in self._folder.selection() if test.check in PROBES]

    def cases(self) -> list["Recorded"]:
        cases = []
        for case in self.matrix.cases.values():
            tests = [test for test in self._tests if test.case == case.id and case.checks.of(test.check).level != "off"]
            arms = {check: self._folder.arms(case.id, PROBES[check]) for check in {test.check for test in tests}}
            if tests := [test for test in tests if _ended(arms[test.check], test.check)]:
                cases.append(Recorded(self, case, {test: judge(case, test, arms[test.check]) for test in tests}))
        return cases


def _kind(case: Case) -> str:
    return case.engine.kind or case.engine_name


def _ended(arms: Evidence, check: str) -> bool:
    """A probe that the run was cut off in, or before, says nothing either way."""
    probe, evidence = PROBES[check], arms.speculative.whole
    compared = probe.on_baseline and evidence and probe.needs_baseline(evidence)
    needed = [arms.speculative, *([arms.baseline] if compared else [])]
    return bool(arms.speculative.fault) or all(each.finished or each.fault for each in needed)


@dataclass(eq=False)
class Recorded:
    """One case in one run."""

    run: Run
    case: Case
    tests: dict[Selected, Judged]
    twins: list["Recorded"] = field(default_factory=list)  # other boots of it that got the same requests

    @property
    def set_up(self) -> str:
        return f"{_kind(self.case)}-{self.case.model_name}, {self.case.device.upper()}, {self.profile}"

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
        return Job(self.case, self.run.matrix.sizes, self.run.supply, list(self.tests))

    def tests_of(self, check: str) -> list[Selected]:
        return [test for test in self.tests if test.check == check]

    def side(self, tests: Mapping[Selected, Judged]) -> Side:
        """What `regression` sees of a run with these results."""
        server, manifest = next(iter(tests.values())).arms.server, self.run.manifest
        results = {test: judged.result for test, judged in tests.items()}
        arms: dict[str, Evidence] = {}
        for test, judged in tests.items():
            arms[test.check] = _joined(arms.get(test.check, judged.arms), judged.arms)
        return Side(manifest.started, self.run.matrix, self.case, server, manifest.hardware, results, arms)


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
            same = (other for other in alike if other.run.supply.seed == one.run.supply.seed and other is not one)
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
    """By the test in suites/, called with the fixtures that it names."""
    judgements: list[Judgement] = []
    fixtures = {
        "case": case,
        "spec_workload": test.workload,
        "spec_concurrency": test.concurrency,
        f"{test.check}_evidence": arms,
        "conform": judgements.append,
    }
    function, wanted = _suite(test.check)
    function(*(fixtures[name] for name in wanted))
    bugs = (bug for bug in _ENGINE_BUGS.get(_kind(case), ()) if bug[0] == test.check)
    issues = [KnownIssue(case="*", check=check, finding=[code], reason=reason) for check, code, reason in bugs]
    return Judged(arms, results_of(judgements[0], test, case.checks.of(test.check), issues)[0])


@cache
def _suite(check: str) -> tuple[Callable[..., None], list[str]]:
    module = importlib.import_module(f"suites.test_{check}")
    (function,) = (value for name, value in vars(module).items() if name.startswith("test_"))
    return function, list(inspect.signature(function).parameters)


def to_confirm(approved: Side, now: Side) -> list[Selected]:
    return regression.to_confirm(regression.BothRuns(approved, now, now.case.checks.regression, narrowed=True))


def compare(approved: Side, now: Side) -> Result:
    limits = now.case.checks.regression
    judgement = regression.no_worse(regression.BothRuns(approved, now, limits, narrowed=True))
    return results_of(judgement, Selected(case=now.case.id, check=REGRESSION), limits)[0]
