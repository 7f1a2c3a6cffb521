"""The cold ratio against the approved run's."""

from collections.abc import Iterator

from specconform._evidence.run import Selected
from specconform.checks._shared.comparison import CaseInRun
from specconform.checks._shared.measures import Measure

# Nothing cancels the drift of one boot's cold ratio, so it must fall far to fail.
_LEAST_DROP = 1 / 3


def measures(test: Selected, old: CaseInRun, new: CaseInRun) -> Iterator[Measure]:
    then, now = (side.results[test].metrics for side in (old, new))
    match then.get("ratio"), now.get("ratio"), then.get("ratio_interval"), now.get("ratio_interval"):
        case float(before), float(after), [low, _], [_, high] if before and old.sets_the_pace_for(new):
            slow = any(finding.code == "slow_start" for finding in new.results[test].findings)
            yield Measure("cold_ratio", before, after, slow, sure=high < low, least_drop=_LEAST_DROP)
