"""A run's results, arranged to compare the drafts of one engine and model."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from specconform._evidence.verdict import Result
from specconform._matrix.codes import SERVER_FAULTS
from specconform._matrix.matrix import Case
from specconform.checks._shared.contention import CONTENTION
from specconform.checks._shared.reporting import FinishedRun, estimate, number
from specconform.checks._shared.statistics import SLOWER_BOOT, Estimate

NONE = "none"
_OF_SPEED = ("speedup", "acceptance", "regression")
Load = tuple[str, int]  # a workload and a concurrency


@dataclass(frozen=True)
class DraftResults:
    case: Case
    results: list[Result]

    @property
    def name(self) -> str:
        return self.case.name_in_group

    def measured(self, check: str, metric: str) -> dict[Load, Result]:
        found = (result for result in self.results if result.check == check and metric in result.metrics)
        return {(result.workload or "", result.concurrency or 1): result for result in found}

    @property
    def speeds(self) -> dict[Load, Result]:
        return self.measured("speedup", "speedup")

    @property
    def objections(self) -> list[Result]:
        """A broken draft is often the fastest. Output that may be wrong counts even where it is excused."""
        return [
            result
            for result in self.results
            if (result.check == "identity" and result.troubled and not _is_beside_the_point(result))
            or (result.blocks and result.verdict == "fail" and result.check not in _OF_SPEED)
        ]

    @property
    def goodputs(self) -> dict[str, Result]:
        """By workload."""
        return {workload: result for (workload, _), result in self.measured("goodput", "baseline_goodput").items()}

    def is_safe(self, concurrency: int, workload: str | None = None) -> bool:
        """A memory failure counts from its own concurrency up, and missed limits on latency on their own workload."""
        return all(
            (each.check == "memory" and (each.concurrency or 1) > concurrency)
            or (each.check == "goodput" and workload not in (None, each.workload) and _is_only_late(each))
            for each in self.objections
        )


def _is_only_late(result: Result) -> bool:
    return not any(finding.code in SERVER_FAULTS for finding in result.findings)


def _is_beside_the_point(result: Result) -> bool:
    """No timed request has a prompt of a few tokens."""
    return result.excused and {each.code for each in result.findings if each.is_red} == {"wrong_token.short_prompt"}


@dataclass(frozen=True)
class DraftGroup:
    """The cases that share a baseline."""

    group: str
    drafts: list[DraftResults]

    @property
    def loads(self) -> list[Load]:
        return list(dict.fromkeys(load for draft in self.drafts for load in draft.speeds))

    def speedups(self, load: Load) -> Mapping[str, Estimate]:
        timed = ((each.name, each.speeds.get(load)) for each in self.drafts)
        return {name: ratio for name, result in timed if result and (ratio := estimate(result, "speedup"))}

    def best(self, load: Load) -> list[str]:
        """The fastest safe choice, then each other whose interval reaches its own."""
        safe = [each.name for each in self.drafts if each.is_safe(load[1], load[0])]
        choices = {NONE: Estimate(1, 1, 1)} | {name: r for name, r in self.speedups(load).items() if name in safe}
        return _leaders(choices)

    def best_within_limits(self, workload: str) -> list[str]:
        """Likewise by goodput. It is empty if nothing serves a request in time, or if the drafts cannot be compared."""
        results = [(each, each.goodputs[workload]) for each in self.drafts if workload in each.goodputs]
        limits = {(number(result, "max_ttft_ms"), number(result, "max_tpot_ms")) for _, result in results}
        if len(limits) != 1 or any(CONTENTION in result.metrics for _, result in results):
            return []
        safe = {each.name: r for each, r in results if each.is_safe(int(number(r, "most_in_flight") or 1), workload)}
        if any(number(result, "baseline_goodput") for _, result in results):
            ratios = {name: ratio for name, result in safe.items() if (ratio := estimate(result, "goodput_ratio"))}
            timed = any("goodput_ratio" in result.metrics for _, result in results)
            return _leaders({NONE: Estimate(1, 1, 1)} | ratios) if timed else []
        served = {name: rate for name, r in safe.items() if r.verdict == "pass" and (rate := number(r, "goodput"))}
        return _leaders({name: Estimate(rate, SLOWER_BOOT * rate, rate) for name, rate in served.items()})


def _leaders(choices: Mapping[str, Estimate]) -> list[str]:
    ranked = sorted(choices, key=lambda name: -choices[name].value)
    return [name for name in ranked if choices[name].high >= choices[ranked[0]].low]


def draft_groups(run: FinishedRun) -> Iterator[DraftGroup]:
    results: dict[str, list[Result]] = {}
    for result in run.verdict.results:
        results.setdefault(result.case, []).append(result)
    groups: dict[str, list[DraftResults]] = {}
    for case in run.matrix.cases.values():
        if case.id in results:
            groups.setdefault(case.group, []).append(DraftResults(case, results[case.id]))
    return (DraftGroup(group, drafts) for group, drafts in groups.items())
