"""Goodput against the approved run's, with both runs held to today's limits."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from specconform._evidence.run import Selected
from specconform.checks._shared.comparison import CaseInRun
from specconform.checks._shared.measures import Measure, measure_of
from specconform.checks.goodput.attainment import Attainment, best
from specconform.checks.goodput.evidence import RateSample
from specconform.checks.goodput.judge import Arm, ratio_of
from specconform.checks.goodput.settings import Slo, slo_of

# Nothing cancels the drift from one run to the next, and near a server's limit a little of it costs many requests.
_LEAST_DROP = 0.25


def measures(test: Selected, old: CaseInRun, new: CaseInRun) -> Iterator[Measure]:
    name = test.load[0]
    slo, sides = slo_of(new.case, name), (old.arms[test.check], new.arms[test.check])
    then, now = (Arm.of(arms.second_boot, name, slo) or Arm.of(arms.speculative, name, slo) for arms in sides)
    if not then or not now or not old.sets_the_pace_for(new) or any(a.disturbed(a.judged, slo) for a in (then, now)):
        return
    before, after = ({each.rate: _wave_size(each.sample) for each in arm.judged} for arm in (then, now))
    shared = {rate: min(size, after[rate]) for rate, size in before.items() if rate in after}
    # A run that was sent less has not got worse. Nor has one whose longer load gave a queue time to grow.
    longer = any(before[rate] < after[rate] for rate in shared)
    if then.sweep.given or now.sweep.given or longer:
        then, now = (_narrowed(arm, shared, slo) for arm in (then, now))
    if all(arm.judged and best(arm.judged).count for arm in (then, now)):
        ratio = ratio_of(now, then)
        margin = math.log(ratio.high / ratio.value)
        measure = measure_of("goodput", best(then.judged).goodput, best(now.judged).goodput, margin)
        # An attached server's hardware is unknown: the run records only the client's.
        gates = not (old.case.engine.url or new.case.engine.url)
        # The start of a load has few requests, so there a drop that would fail is no pass even if it may be noise.
        steady = gates and longer and measure.loss > _LEAST_DROP
        yield replace(measure, gates=gates, steady=steady, least_drop=_LEAST_DROP, headline=True, timed=True)


def _wave_size(sample: RateSample) -> int:
    return len(sample.traffic.replies) // sample.waves


def _narrowed(arm: Arm, sizes: Mapping[float, int], slo: Slo) -> Arm:
    """To these rates, and at each to so many of the first requests of every wave."""

    def start_of(sample: RateSample) -> RateSample:
        numbered = enumerate(sample.traffic.replies)
        replies = tuple(reply for index, reply in numbered if index % _wave_size(sample) < sizes[sample.rate])
        return sample.model_copy(update={"traffic": sample.traffic.model_copy(update={"replies": replies})})

    return replace(arm, judged=[Attainment.of(start_of(each.sample), slo) for each in arm.judged if each.rate in sizes])
