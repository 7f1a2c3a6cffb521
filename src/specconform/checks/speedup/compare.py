"""Speed against the approved run's, on the prompts that both runs sent."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from specconform._base.wording import listed
from specconform._evidence.run import Selected
from specconform._evidence.verdict import Finding
from specconform.checks._shared.comparison import CaseInRun, is_measured, name_of
from specconform.checks._shared.contention import CONTENTION, disturbed_timings
from specconform.checks._shared.judgement import warning
from specconform.checks._shared.measures import Column, Measure, Ratio, Unpaired, paired
from specconform.checks.acceptance.compare import require_same_requests
from specconform.checks.speedup import judge as speedup

# A quick sample on a CPU is over in seconds, so other work can slow all of it alike, which no interval shows.
_MARGIN_OF_A_BURST = 0.2
_SLOWER = 0.05
# Nothing cancels the drift of a timing that is not a ratio to the baseline's, so it must fall further to fail.
_LEAST_DROP_IN_PACE = 0.2
PACE = "request_tokens_per_s"


def measures(test: Selected, old: CaseInRun, new: CaseInRun) -> Iterator[Measure]:
    assert test.workload and test.concurrency
    if not old.sets_the_pace_for(new):
        return
    require_same_requests(test, old, new)
    arms = []
    for side in old, new:
        both = side.arms[test.check]
        ours = speedup.deciding(both, test.workload, test.concurrency)
        theirs = both.baseline.evidence.of(test.workload, test.concurrency) if both.baseline.evidence else None
        # Without that metric, the check itself did not trust these timings.
        if not ours or not theirs or "speedup" not in side.results[test].metrics:
            return
        arms += [ours.replies, theirs.replies]
    shared = set.intersection(*({reply.prompt_id for reply in replies if not reply.error} for replies in arms))
    if not shared:
        raise Unpaired
    blocks = [speedup.blocks([r for r in replies if r.prompt_id in shared], test.concurrency) for replies in arms]
    if (count := min(map(len, blocks))) < 2:
        raise Unpaired
    rates = [([block.tokens for block in arm[:count]], [block.seconds for block in arm[:count]]) for arm in blocks]
    then, then_baseline, now, now_baseline = rates

    def over(ours: tuple[Column, Column], theirs: tuple[Column, Column]) -> Ratio:
        return [ours[0], theirs[1]], [ours[1], theirs[0]]

    brief = any((side.matrix.file.device, side.matrix.file.profile) == ("cpu", "quick") for side in (old, new))
    relative_margin = _MARGIN_OF_A_BURST if brief else 0
    # Seconds are summed over requests that ran side by side, so this is the pace of one request.
    pace = list(paired(PACE, ([then[0]], [then[1]]), ([now[0]], [now[1]]), relative_margin))
    # An attached server's hardware is unknown: the run records only the client's.
    gates = not (old.case.engine.url or new.case.engine.url)
    for ratio in paired("speedup", over(then, then_baseline), over(now, now_baseline), relative_margin):
        # If only the baseline has got faster, what is deployed is no worse.
        yield replace(ratio, gates=gates and any(each.loss > _SLOWER for each in pace), headline=True, timed=True)
    for each in (replace(each, code="drop.throughput") for each in pace):
        yield replace(each, gates=gates, least_drop=_LEAST_DROP_IN_PACE, headline=True, timed=True)


def _lost_while_disturbed(test: Selected, old: CaseInRun, new: CaseInRun) -> float:
    """The share of its throughput, if that would fail on timings that could be trusted."""
    if test.check != "speedup" or test not in old.results or not old.sets_the_pace_for(new) or new.case.engine.url:
        return 0
    then, now = (side.results[test].metrics for side in (old, new))
    match then.get("output_tokens_per_s"), now.get("output_tokens_per_s"):
        case float(before), float(after) if "speedup" in then and CONTENTION in now:
            return loss if (loss := 1 - after / before) > _LEAST_DROP_IN_PACE else 0
    return 0


def _unconfirmed(old: CaseInRun, new: CaseInRun) -> Iterator[str]:
    """Disturbed timings that show a slow server leave open whose fault that is."""
    second_boot = new.arms["speedup"].second_boot if "speedup" in new.arms else None
    if second_boot and (disturbed := disturbed_timings(second_boot)):
        yield f"the first boot was slow, and on the second {disturbed.summary}"
        return
    for test, now in new.results.items():
        if loss := _lost_while_disturbed(test, old, new):
            yield f"{name_of(test)} is {loss:.0%} slower than approved, but {now.summary}"
            return


def caveats(old: CaseInRun, new: CaseInRun) -> tuple[Iterable[str], Iterable[Finding]]:
    """Why the comparison is inconclusive, and its warnings."""
    untrusted = [
        name_of(test)
        for test, result in new.results.items()
        if test.check == "speedup" and is_measured(result) and test in old.results and old.sets_the_pace_for(new)
        if any("speedup" not in side.results[test].metrics for side in (old, new))
    ]
    summary = f"one of the runs has no trustworthy timings for {listed(untrusted)}"
    return _unconfirmed(old, new), [warning("not_compared.clocks", summary)] if untrusted else []
