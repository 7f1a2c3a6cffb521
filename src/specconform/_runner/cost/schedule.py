"""Keeps track of the time that a run has left, and fits each check's samples to its budget."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from specconform._base.errors import InputError
from specconform._base.wording import duration
from specconform._evidence.run import ServerRecord
from specconform._evidence.work import Pace, Work
from specconform._matrix.matrix import Case
from specconform._probing.job import Job, Step
from specconform._probing.session import Session
from specconform._probing.stand_in.server import Traits
from specconform._runner import plan
from specconform._runner.context import RunContext
from specconform._runner.cost.dry_run import BASELINE, DryRuns, guessed_traits, shown_traits
from specconform._runner.cost.speeds import USUAL_PACE, LikeRun, Speed, Timings
from specconform._runner.options import Options
from specconform.checks._shared.spec import all_checks

_WORTH_IT = 20  # seconds into a run; an estimate takes a few, for which the server is idle
_AMPLE = 3  # times the time that a usual server would take
_AIM, _LATE = 0.97, 1.1  # of the budget
_SECONDS_PER_BOOT = 1.5  # to stop a server and judge its evidence
# No server is faster than this, so a budget that is too small for it is too small for any.
_FASTEST = Speed(Pace(wave=1e-3, prefill=0, step=2e-4, token=0))
# How fast the probes have been so far counts for half once they have taken this long.
_TRUST_SECONDS = 15


class _Due(NamedTuple):
    """Seconds that are still to be spent."""

    least: float  # with the smallest samples
    most: float  # with the profile's


@dataclass(frozen=True)
class _Expected:
    """One check's work on one server."""

    least: Work
    most: Work
    share: float | None  # None until it is chosen

    def at(self, share: float) -> Work:
        share = share if self.share is None else self.share
        return self.least * (1 - share) + self.most * share


@dataclass
class _Group:
    jobs: Sequence[Job]
    traits: Traits | None = None
    shown: bool = False  # by a server; until then they are a guess


class Schedule:
    def __init__(self, context: RunContext, options: Options, jobs: Mapping[str, Job], workers: int = 1) -> None:
        self._matrix, self._folder, self._progress = context.matrix, context.folder, context.progress
        self._options, self._jobs, self._workers = options, jobs, workers
        self._groups = {
            name: _Group(own)
            for name, cases in plan.groups(self._matrix).items()
            if (own := [jobs[case.id] for case in cases if case.id in jobs])
        }
        self._timings = Timings(self._folder, self._matrix.file.device)
        self._usual = Speed(USUAL_PACE[self._matrix.file.device])
        self._current: _Group | None = None
        self._latest: tuple[Speed, Speed] | None = None  # for servers that have shown no speed yet
        self._ended: set[str] = set()
        self._estimating, self._overrun_said = True, False

    @cached_property
    def _dry_runs(self) -> DryRuns:
        return DryRuns(self._matrix)

    @cached_property
    def _like(self) -> LikeRun | None:
        """The run that was given, or else an approved one from the same kind of machine."""
        if self._options.like:
            return LikeRun(self._options.like)
        return LikeRun.if_alike(self._options.against, self._folder, self._matrix) if self._options.against else None

    def refusal(self) -> str | None:
        """Why the run should not begin, if so."""
        try:
            self._require_enough_time()
        except InputError as error:
            return str(error)
        return None

    def _require_enough_time(self) -> None:
        budget = self._options.budget
        if not self._jobs or not (budget or self._options.like):
            return
        due = self._due(lambda case: self._like.speeds(case) if self._like else (_FASTEST, _FASTEST))
        if budget and due.least > budget:
            speeds = f"at the speeds of {self._like.folder.path}" if self._like else "on any server"
            raise InputError(
                f"--budget {duration(budget)} cannot be met: with the smallest samples, the selected tests take "
                f"{'about' if self._like else 'over'} {duration(due.least)} {speeds}; "
                "raise it, select fewer cases, or use a smaller profile"
            )
        if self._like:
            self._progress.expect(min(due.most, budget or due.most))

    def before(self, case: Case, server_id: str, step: Step, session: Session) -> None:
        """Chooses the size of the step's samples, and updates the time left. `case` is any of the server's group."""
        self._current, share = self._groups[case.group], 1.0
        if self._estimating and (self._options.budget or self._options.like or self._progress.seconds > _WORTH_IT):
            try:
                share = self._estimate(case, self._current, session)
            except Exception as error:  # whatever it is, it must not cost the evidence
                self._estimating = False
                self._progress(f"the time left cannot be estimated, so no more samples are cut ({error!r})")
        if server_id == case.id and step.name in self._jobs[case.id].checks:
            settled = self._settled_share(case, step.name)
            self._keep_share(case, step.name, share if settled is None else settled)

    def _estimate(self, case: Case, group: _Group, session: Session) -> float:
        """Returns the share of their samples that the remaining checks can have."""
        budget = self._options.budget
        if not group.shown:
            group.traits, group.shown = shown_traits(session, self._traits(group)), True
        if (speeds := self._speeds(case)) is None:  # nothing is known yet of how long anything takes
            return float(not budget or budget > _AMPLE * self._due(lambda _: (self._usual, self._usual)).most)
        self._latest, share = speeds, 1.0
        least, most = self._due(self._speeds)
        if budget:
            spare = _AIM * budget - self._progress.seconds - least
            share = round(min(max(spare / max(most - least, 1e-9), 0), 1), 2)
            if (needed := self._progress.seconds + least) > _LATE * budget and not self._overrun_said:
                self._overrun_said = True
                self._progress(f"the budget is too small: no check is dropped, so this takes about {duration(needed)}")
        self._progress.expect(least + share * (most - least))
        return share

    def store_expected(self, name: str) -> None:
        """With what was expected of each server, this run can correct the estimate of a later one."""
        for server, _, expected in (
            self._expected(self._groups[name]) if self._groups[name].shown and self._estimating else ()
        ):
            if server.seconds:
                self._folder.update_server(server.id, planned={check: each.at(1) for check, each in expected.items()})

    def end(self, name: str) -> None:
        self._ended.add(name)

    def _traits(self, group: _Group) -> Traits:
        group.traits = group.traits or guessed_traits(self._matrix, group.jobs[0].case, self._like)
        return group.traits

    def _keep_share(self, case: Case, check: str, share: float) -> None:
        if (shares := self._folder.server(case.id).shares).get(check, 1) != share:
            cut = {name: each for name, each in (shares | {check: share}).items() if each < 1}
            self._folder.update_server(case.id, shares=cut)

    def _settled_share(self, case: Case, check: str) -> float | None:
        if not _is_sized_by_group(check):
            return None
        others = (other for other in self._matrix.cases.values() if other.group == case.group and other.id != case.id)
        records = (self._folder.server(other.id) for other in others)
        return next((record.shares.get(check, 1) for record in records if check in record.seconds), None)

    def _expected(self, group: _Group) -> Iterator[tuple[ServerRecord, Case, dict[str, _Expected]]]:
        """For each server, by check."""
        first = group.jobs[0].case
        traits = self._traits(group)
        pace = (self._latest[0] if self._latest else self._usual).pace
        records = {job.case.id: self._folder.server(job.case.id) for job in group.jobs}
        cut = self._options.budget or any(record.shares for record in records.values())
        most = self._dry_runs.of(group.jobs, traits, pace)
        least = self._dry_runs.of(group.jobs, traits, pace, share=0) if cut else most
        for name, by_check in most.items():
            case = first if name == BASELINE else self._matrix.cases[name]
            record = records.get(name) or self._folder.server(records[first.id].baseline or f"{first.group}-baseline")
            expected: dict[str, _Expected] = {}
            for check, work in by_check.items():
                setters = records.values() if name == BASELINE or _is_sized_by_group(check) else [records[name]]
                shares = [each.shares.get(check, 1) for each in setters if check in each.seconds]
                share = max(shares, default=None if all_checks()[check].probe else 1)
                expected |= {check: _Expected(least[name].get(check) or work, work, share)} if work else {}
            yield record, case, expected

    def _speeds(self, case: Case) -> tuple[Speed, Speed] | None:
        """Of its speculative server and its baseline: as measured in this run if they have been, else as likely."""
        record = self._folder.server(case.id)
        if self._like:
            return self._like.speeds(case)
        if (speed := self._timings.speed(record)) is None:
            return self._latest
        theirs = self._timings.speed(self._folder.server(record.baseline)) if record.baseline else None
        return speed, theirs or self._timings.without_drafts(record, case, speed)

    def _due(self, speeds_of: Callable[[Case], tuple[Speed, Speed] | None]) -> _Due:
        least = most = 0.0
        for name, group in self._groups.items():
            weight = self._weight(name, group)
            drift = 1.0
            for record, case, expected in self._expected(group) if weight else ():
                speeds = speeds_of(case)
                assert speeds
                speed = speeds[record.id != case.id]
                if not record.boots and expected and plan.launcher_class(self._matrix, case).starts_servers:
                    boot = weight * (speed.boot + (speed is not _FASTEST) * _SECONDS_PER_BOOT)
                    least, most = least + boot, most + boot
                drift = _drift(record, expected, speed) or drift
                for check in expected.keys() - record.seconds.keys():
                    least += weight * speed.seconds(check, expected[check].at(0), drift)
                    most += weight * speed.seconds(check, expected[check].at(1), drift)
        return _Due(least, max(least, most))

    def _weight(self, name: str, group: _Group) -> float:
        """The part of a group's time that this process has to wait for."""
        if name in self._ended:
            return 0
        if group is self._current or self._workers == 1 or self._matrix.file.device == "cpu":
            return 1
        taken = self._folder.server(group.jobs[0].case.id).boots
        return 0 if taken else 1 / min(self._workers, len(self._groups))


def _is_sized_by_group(check: str) -> bool:
    """Its baseline runs it once for all cases, so the first sets its size. Timings that grow until clear are free."""
    spec = all_checks()[check]
    return bool(spec.baseline_probe) and (spec.on_request or not spec.second_boot)


def _drift(record: ServerRecord, expected: Mapping[str, _Expected], speed: Speed) -> float | None:
    """How much longer than expected the server's probes have taken so far."""
    done = {check: each.at(1) for check, each in expected.items() if check in record.seconds}
    if not (done := {check: work for check, work in done.items() if not work.seconds}) or speed is _FASTEST:
        return None
    due = sum(speed.seconds(check, work) for check, work in done.items())
    return (sum(record.seconds[check] for check in done) + _TRUST_SECONDS) / (due + _TRUST_SECONDS)
