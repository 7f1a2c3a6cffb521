"""All that the runner and the reports know about a check. Each check's `check.py` fills one in."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, cast

from specconform._evidence.folder import SECOND_BOOT, RunFolder
from specconform._evidence.run import REGRESSION, Arms, B, E, Recording, Selected
from specconform._evidence.scores import Scores
from specconform._evidence.served import SERVED, SERVED_SCORES, ServedReplies, ServedScores
from specconform._evidence.verdict import Arm, Finding
from specconform._matrix.checks import CheckDefinition, installed_checks
from specconform._matrix.matrix import REPETITIVE, Case, Matrix
from specconform._matrix.profiles import Sizes
from specconform._probing.job import Job, Step
from specconform._probing.session import Session
from specconform.checks._shared.comparison import CaseInRun
from specconform.checks._shared.judgement import Judgement
from specconform.checks._shared.measures import Measure
from specconform.checks._shared.reporting import CheckReport

Tests = Sequence[Selected]


@dataclass(frozen=True)
class BaselineWork:
    """For a check that plans its own steps on a baseline."""

    matrix: Matrix
    folder: RunFolder
    server_id: str
    jobs: Sequence[Job]
    approved: Callable[[str], CaseInRun | None]  # by case


def repetitive_only(_: Job) -> Iterable[str]:
    return (REPETITIVE,)


@dataclass(frozen=True, kw_only=True)
class CheckSpec(CheckDefinition, Generic[E, B]):
    evidence: type[E]
    baseline_evidence: type[B]
    judge: Callable[[Arms[E, B], Case, Selected], Judgement]
    report: CheckReport = field(default_factory=CheckReport)

    # Recording. A probe yields all its evidence so far, which is stored as it arrives.
    probe: Callable[[Session, Job], Iterator[E]] | None = None
    baseline_probe: Callable[[Session, Sequence[tuple[Job, E]]], Iterator[B]] | None = None  # once for a group
    baseline_steps: Callable[[BaselineWork], Iterator[Step]] = lambda _: iter(())
    last_baseline_steps: Callable[[BaselineWork], Iterator[Step]] = lambda _: iter(())  # after the overloads
    needs_baseline: Callable[[E], bool] = lambda _: True
    baseline_covers: Callable[[B, E], bool] = lambda *_: False  # if so, a case that is added later reuses it
    workloads: Callable[[Job], Iterable[str]] = lambda job: (job.sampler.first_workload, REPETITIVE)  # fetched first
    output_tokens: Callable[[Case, Sizes], int] | None = None  # that must fit the context
    seconds: Callable[[Case], float] | None = None  # for which its probe runs, if the clock alone ends it
    cold: bool = False  # it needs a fresh boot
    shares_kernels: Callable[[E], bool] = lambda _: False  # its baseline may reuse what an earlier boot compiled
    overloads: bool = False  # it may kill the server, so it comes after the user's own tests
    timed: bool = False  # a resume takes disturbed timings again
    replies_scored: bool = False  # the baseline scores a sample of its replies, which it does not read itself
    judges_replies: bool = False  # it is given those scores
    keeps_partial_results: bool = False
    second_boot: Callable[[Job, Arms[E, B], Tests, Tests], Step | None] | None = None
    rival: Callable[[Matrix, Case], Case | None] = lambda *_: None  # a case of the group that is probed too
    reference: Callable[[Matrix, Case], Case | None] = lambda *_: None  # a case whose group is recorded first

    # Judging.
    will_fail: Callable[[Matrix, Case], Iterable[str]] = lambda *_: ()  # as can be seen before any boot
    noise_from: str | None = None  # the check whose baseline scores it needs too
    explained_by: Mapping[str, Sequence[str]] = field(default_factory=dict)  # a cause's code -> globs of our codes
    indispensable: bool = False  # no fault that cuts it short can be excused
    shows_speculation: bool = True  # a case passes only if one such check ran
    # A glob of codes -> a pattern for the summary, or the warning's code, which says that they could not show.
    not_sought_if: Mapping[str, str] = field(default_factory=dict)

    # Comparing with an approved run.
    compared_arms: tuple[str, ...] | None = None  # None if its evidence is not read; else the arms that must have some
    # A glob of codes -> a metric. A run without it did not look for them, so one that both arms have now is not new.
    sought_if: Mapping[str, str] = field(default_factory=dict)
    compared_for: tuple[str, ...] = ()  # the comparison's codes that rest on its evidence
    measures: Callable[[Selected, CaseInRun, CaseInRun], Iterable[Measure]] = lambda *_: ()
    comparable_counts: Callable[[Arms[E, B], Arms[E, B]], Counter[tuple[str, Arm]]] | None = None
    comparison_caveats: Callable[[CaseInRun, CaseInRun], tuple[Iterable[str], Iterable[Finding]]] = lambda *_: ((), ())

    @property
    def sends_user_prompts(self) -> bool:
        return self.workloads is not repetitive_only

    def arms(self, folder: RunFolder, case_id: str, rival: Case | None = None) -> Arms[E, B]:
        server, name, other = folder.server(case_id), self.name, self.noise_from
        baseline = folder.recording(server.baseline, name, self.baseline_evidence) if server.baseline else None
        scores = folder.recording(server.baseline, other, Scores) if server.baseline and other else None
        served = folder.recording(case_id, SERVED, ServedReplies) if self.judges_replies else None
        served_scores = (
            folder.recording(server.baseline, SERVED_SCORES, ServedScores) if server.baseline and served else None
        )
        return Arms(
            speculative=folder.recording(case_id, name, self.evidence) or Recording(),
            baseline=baseline or Recording(),
            server=server,
            baseline_server=folder.server(server.baseline) if server.baseline else None,
            second_boot=folder.recording(case_id, name + SECOND_BOOT, self.evidence),
            rival=(folder.recording(rival.id, name, self.evidence) or Recording()) if rival else None,
            noise_scores=scores.complete if scores else None,
            served=served.evidence if served else None,
            served_scores=served_scores,
        )


def all_checks() -> dict[str, CheckSpec[Any, Any]]:
    """In the order of a report."""
    return cast("dict[str, CheckSpec[Any, Any]]", installed_checks())


@functools.cache
def in_probe_order() -> list[CheckSpec[Any, Any]]:
    return sorted(all_checks().values(), key=lambda check: check.rank.probe)


def recorded_checks() -> list[str]:
    """All but the comparison with an approved run, which has no evidence of its own to judge."""
    return [name for name in installed_checks() if name != REGRESSION]
