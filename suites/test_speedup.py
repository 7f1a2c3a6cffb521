"""Speculation must pay for itself.

Both servers get the same requests, on each workload and at each concurrency. The whole interval of the ratio of their
speeds must lie above the floor. A server that is too slow is booted a second time before it counts.
"""

from collections.abc import Callable

import pytest

PROPERTIES = {
    "low_speedup": "Throughput is at least `min_ratio` times the baseline's.",
}


@pytest.mark.spec_check("speedup")
def test_speculation_is_faster(require: Callable[..., None], spec_workload: str, spec_concurrency: int) -> None:
    require(PROPERTIES)
