"""What the evidence says an operator should do, in sentences."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from specconform._base.wording import listed
from specconform._evidence.verdict import Result
from specconform.checks._shared.contention import CONTENTION
from specconform.checks._shared.reporting import FinishedRun, estimate, number
from specconform.checks.speedup.ranking import NONE, DraftGroup, DraftResults, Load, draft_groups

_LEVEL = 1.1  # a rung that gains less than this over the one before has gained nothing
_FLAT = 0.05  # accept lengths that differ by a smaller share are alike


@dataclass(frozen=True)
class _Rung:
    concurrency: int
    rate: float
    tainted: bool


def lines(run: FinishedRun) -> list[str]:
    found: dict[str, list[str]] = {}  # each line, and the groups or cases that it holds for
    for group in draft_groups(run):
        for line in (*_choices_by_goodput(group), *_choices(group), *_left_out(group), *_under_most_load(group)):
            found.setdefault(line, []).append(group.group)
        for each in group.drafts:
            own = (*_end_of_gain(each), *_break_even(each), *_levelling(each), *_flattery(each), *_steadiness(each))
            for line in own:
                found.setdefault(line, []).append(each.case.id)
    return [f"{listed(names)}: {line}" for line, names in found.items()]


def choice(best: list[str]) -> str:
    return best[0] if len(best) == 1 else f"too close to call: {', '.join(best)}"


def _comparable(group: DraftGroup) -> list[Load]:
    """No choice is made where a draft's timings were disturbed: it may have been the best."""
    disturbed = {load for each in group.drafts for load in each.measured("speedup", CONTENTION)}
    return [load for load in group.loads if load not in disturbed]


def _choices(group: DraftGroup) -> Iterator[str]:
    loads: dict[tuple[str, ...], list[Load]] = {}
    for load in _comparable(group):
        loads.setdefault(tuple(sorted(group.best(load))), []).append(load)
    for best, where in loads.items():
        yield f"{_advised(best)} for {_listed(where)}"


def _advised(best: Sequence[str]) -> str:
    names = ["no speculation" if name == NONE else name for name in best]
    return f"use {names[0]}" if len(best) == 1 else f"it is too close to call between {' and '.join(names)}"


def _choices_by_goodput(group: DraftGroup) -> Iterator[str]:
    for workload in dict.fromkeys(workload for each in group.drafts for workload in each.goodputs):
        if best := group.best_within_limits(workload):
            results = {each.name: each.goodputs[workload] for each in group.drafts if workload in each.goodputs}
            shown = [f"{name} {_served(result, '')}" for name, result in results.items()]
            shown.append(f"no speculation {_served(next(iter(results.values())), 'baseline_')}")
            yield f"within the limits on latency, {_advised(best)} for {workload}: {'; '.join(shown)}"


def _served(result: Result, prefix: str) -> str:
    held, lost = (number(result, prefix + name) for name in ("highest_rate", "highest_rate_below"))
    holds = f" and can hold {'' if lost else 'at least '}{held:g}" if held else ""
    return f"serves {number(result, prefix + 'goodput'):.3g} requests/s{holds}"


def _left_out(group: DraftGroup) -> Iterator[str]:
    for each in group.drafts:
        at_rates = [(workload, 1) for workload in each.goodputs]
        if not all(each.is_safe(concurrency, workload) for workload, concurrency in (*each.speeds, *at_rates)):
            checks = ", ".join(dict.fromkeys(result.check for result in each.objections))
            yield f"{each.name} is left out where it does not pass {checks}"
        elif untimed := [
            load
            for load, result in each.measured("speedup", "min_ratio").items()
            if load not in each.speeds and CONTENTION not in result.metrics
        ]:
            yield f"{each.name} is left out of {_listed(untimed)}, where its timings could not be compared"


def _listed(loads: list[Load]) -> str:
    ladders: dict[str, list[str]] = {}
    for workload, concurrency in loads:
        ladders.setdefault(workload, []).append(str(concurrency))
    alike: dict[str, list[str]] = {}
    for workload, ladder in ladders.items():
        alike.setdefault(", ".join(ladder), []).append(workload)
    return "; ".join(f"{', '.join(workloads)} at concurrency {ladder}" for ladder, workloads in alike.items())


def _end_of_gain(draft: DraftResults) -> Iterator[str]:
    ratios = sorted((load, ratio) for load, result in draft.speeds.items() if (ratio := estimate(result, "speedup")))
    for ((workload, before), gain), ((other, after), then) in pairwise(ratios):
        if workload == other and gain.low > 1 >= then.low:
            verb = "stops paying" if then.high < 1 else "no longer clearly pays"
            between = f"{before} ({gain.value:.2f}x) and {after} ({then.value:.2f}x)"
            yield f"{verb} on {workload} between concurrency {between}"


def _break_even(draft: DraftResults) -> Iterator[str]:
    """The acceptance that it would need, on the first load where it is slower than the baseline."""
    for (workload, concurrency), result in draft.measured("speedup", "break_even_length").items():
        cost, length, rate, needed = (
            number(result, name) or 0
            for name in ("break_even_length", "accept_length", "accept_rate", "break_even_rate")
        )
        if (ratio := estimate(result, "speedup")) and ratio.high < 1 and cost > length:
            needs = f"needs {needed:.0%} of its drafts accepted to break even" if needed <= 1 else "cannot break even"
            yield (
                f"{needs} on {workload} at concurrency {concurrency}: a step costs {cost:.2f} baseline tokens, "
                f"and yields {length:.2f} with {rate:.0%} accepted"
            )
            return


def _ladder(draft: DraftResults) -> list[_Rung]:
    """Throughput by concurrency from the memory check, which goes the highest."""
    for result in draft.measured("memory", "ladder").values():
        if CONTENTION in result.metrics:
            continue
        steps, rates = result.metrics["ladder"], result.metrics["ladder_tokens_per_s"]
        assert isinstance(steps, list) and isinstance(rates, list)
        tainted = result.metrics["tainted_concurrency"]
        return [_Rung(int(step), rate, step == tainted) for step, rate in zip(steps, rates, strict=True)]
    return []


def _rate(rung: _Rung) -> str:
    return f"{'a tainted ' if rung.tainted else ''}{rung.rate:,.0f} tokens/s"


def _levelling(draft: DraftResults) -> Iterator[str]:
    rungs = [rung for rung in _ladder(draft) if rung.rate]  # a server killed before any reply shows no throughput
    for index, rung in enumerate(rungs[:-1]):
        if all(higher.rate < _LEVEL * rung.rate for higher in rungs[index + 1 :]):
            top = rungs[-1]
            verb = "peaks" if _LEVEL * top.rate < rung.rate and not top.tainted else "levels off"
            rates = f"{_rate(rung)}, and {_rate(top)} at {top.concurrency}"
            yield f"throughput {verb} at concurrency {rung.concurrency}: {rates}"
            return


def _under_most_load(group: DraftGroup) -> Iterator[str]:
    """Ranks the drafts at the highest concurrency, if no speed-up was measured there."""
    rungs = [(each, rung) for each in group.drafts for rung in _ladder(each)]
    top = max((rung.concurrency for _, rung in rungs), default=0)
    rungs = sorted(((each, rung) for each, rung in rungs if rung.concurrency == top), key=lambda pair: -pair[1].rate)
    safe = [(each, rung) for each, rung in rungs if each.is_safe(top) and not rung.tainted]
    disturbed = any(each.measured("memory", CONTENTION) for each in group.drafts)
    if len(rungs) > 1 and safe and not disturbed and all(top > concurrency for _, concurrency in group.loads):
        close = len(safe) > 1 and safe[0][1].rate < _LEVEL * safe[1][1].rate
        rates = ", ".join(f"{each.name} {_rate(at)}{'' if (each, at) in safe else ' (unsafe)'}" for each, at in rungs)
        advice = "it is too close to call" if close else f"prefer {safe[0][0].name}"
        yield f"among the drafts at concurrency {top}, {advice}: {rates}"


def _flattery(draft: DraftResults) -> Iterator[str]:
    """The workloads with a higher accept length than the first, which stands for real conversations."""
    accepted = draft.measured("acceptance", "length")
    lengths = {load: length for load, result in accepted.items() if (length := estimate(result, "length"))}
    if draft.case.is_prompt_lookup or not lengths:
        return
    (first, concurrency), usual = next(iter(lengths.items()))

    def shown(workload: str) -> str:
        rate = number(draft.speeds.get((workload, concurrency)), "output_tokens_per_s")
        return f"accept length {lengths[workload, concurrency].value:.2f}" + (f", {rate:,.0f} tokens/s" if rate else "")

    easier = [
        f"{workload} flatters the drafter by {length.value / usual.value - 1:.0%} ({shown(workload)})"
        for (workload, at), length in lengths.items()
        if at == concurrency and length.low > usual.value and length.value > max(usual.high, (1 + _FLAT) * usual.value)
    ]
    if easier:
        yield f"against {first} ({shown(first)}), {'; '.join(easier)}"


def _steadiness(draft: DraftResults) -> Iterator[str]:
    ladders: dict[str, list[Result]] = {}
    for (workload, _), result in draft.measured("acceptance", "length").items():
        ladders.setdefault(workload, []).append(result)
    for workload, results in ladders.items():
        lengths = [length for result in results if (length := estimate(result, "length"))]
        values = [length.value for length in lengths]
        series = f"{', '.join(f'{value:.2f}' for value in values)} at {', '.join(str(r.concurrency) for r in results)}"
        if len(values) > 1 and max(values) <= (1 + _FLAT) * min(values):
            yield f"accept length on {workload} is flat over concurrency: {series}"
        elif max(length.low for length in lengths) > min(length.high for length in lengths):
            yield f"accept length on {workload} changes with concurrency: {series}"
