"""Goodput against the approved run's, with both runs held to today's limits."""

import math
from collections.abc import Iterator
from dataclasses import replace

from specconform._evidence.run import Selected
from specconform.checks._shared.comparison import CaseInRun
from specconform.checks._shared.measures import Measure, measure_of
from specconform.checks.goodput.attainment import best
from specconform.checks.goodput.judge import Arm, ratio_of
from specconform.checks.goodput.settings import slo_of

# Nothing cancels the drift from one run to the next, and near a server's limit a little of it costs many requests.
_LEAST_DROP = 0.25


def measures(test: Selected, old: CaseInRun, new: CaseInRun) -> Iterator[Measure]:
    name = test.load[0]
    slo, sides = slo_of(new.case, name), (old.arms[test.check], new.arms[test.check])
    then, now = (Arm.of(arms.second_boot, name, slo) or Arm.of(arms.speculative, name, slo) for arms in sides)
    if not then or not now or not old.sets_the_pace_for(new) or any(a.disturbed(a.judged, slo) for a in (then, now)):
        return
    if then.sweep.given or now.sweep.given:  # a run that was sent less has not got worse
        shared = {each.rate for each in then.judged} & {each.rate for each in now.judged}
        then, now = (replace(arm, judged=[each for each in arm.judged if each.rate in shared]) for arm in (then, now))
    if all(arm.judged and best(arm.judged).count for arm in (then, now)):
        ratio = ratio_of(now, then)
        margin = math.log(ratio.high / ratio.value)
        measure = measure_of("goodput", best(then.judged).goodput, best(now.judged).goodput, margin)
        # An attached server's hardware is unknown: the run records only the client's.
        gates = not (old.case.engine.url or new.case.engine.url)
        yield replace(measure, gates=gates, least_drop=_LEAST_DROP, headline=True, timed=True)
