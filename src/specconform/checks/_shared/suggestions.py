"""Limits that a green run meets with room for noise, as lines of TOML."""

import json
import math
from collections.abc import Iterator, Sequence

from specconform._evidence.verdict import Result

ROOM = 0.1


def floor_under(result: Result, metric: str, key: str, room: float = ROOM, highest: float = math.inf) -> float:
    """A floor below the interval, since a check judges that. Zero if it is no stricter than the old floor."""
    interval, old = result.metrics.get(f"{metric}_interval"), result.metrics.get(key)
    if result.troubled or not isinstance(interval, list) or "versus" in result.metrics:
        return 0
    floor = math.floor(100 * max(min(interval[0], highest), 0) * (1 - room)) / 100
    return 0 if isinstance(old, int | float) and floor <= old else floor


def floors_by_workload(results: Sequence[Result], metric: str, key: str) -> Iterator[str]:
    """A limit gates every concurrency of its workload, so each must meet it."""
    floors: dict[str | None, float] = {}
    for result in results:
        floors[result.workload] = min(floor_under(result, metric, key), floors.get(result.workload, math.inf))
    if entries := [f"{json.dumps(name)} = {floor}" for name, floor in floors.items() if floor > 1]:
        yield f"{key} = {{ {', '.join(entries)} }}"
