"""Capacity and peak memory against the approved run's."""

from collections.abc import Iterator
from typing import Any

from specconform._evidence.run import Selected
from specconform._evidence.verdict import Metrics
from specconform.checks._shared.comparison import CaseInRun
from specconform.checks._shared.measures import Measure


def measures(test: Selected, old: CaseInRun, new: CaseInRun) -> Iterator[Measure]:
    if old.machine != new.machine:
        return
    then, now = (side.results[test].metrics for side in (old, new))

    def measure(metric: str, **kind: Any) -> Iterator[Measure]:
        before, after = then.get(metric), now.get(metric)
        if isinstance(before, int) and isinstance(after, int) and before:
            yield Measure(metric, before, after, **kind)

    if isinstance(top := now.get("ladder_top"), int):
        then = then | _up_to(top, then)
    if "highest_safe_concurrency" in now:
        now = now | {"highest_safe_concurrency": now["highest_safe_concurrency"] or 0}
    # If the check passes, it is the ladder that has been shortened.
    yield from measure("highest_safe_concurrency", gates=new.results[test].verdict == "fail", any_drop=True)
    yield from measure("kv_tokens")
    over = any(finding.code.startswith("over_ceiling") for finding in new.results[test].findings)
    if all(then.get(key) == now.get(key) for key in ("ladder", "source")):
        yield from measure("peak_bytes", lower_is_better=True, gates=over)


def _up_to(top: int, then: Metrics) -> Metrics:
    """The approved run's figures without the rungs that a default ladder no longer has."""
    match then.get("ladder"), then.get("ladder_peak_bytes"), then.get("highest_safe_concurrency"):
        case list(ladder), list(peaks), int(safe) if kept := sum(rung <= top for rung in ladder):
            return {
                "ladder": ladder[:kept],
                "peak_bytes": max(peaks[:kept]),
                "highest_safe_concurrency": min(safe, top),
            }
    return {}
