"""A server that says it is ready must be ready.

Its first five requests must reach a share of its warm throughput, unless the engine starts as slowly without
speculation. A slow boot is tried a second time before it counts.
"""

from collections.abc import Callable

import pytest

PROPERTIES = {
    "slow_start": "The first five requests reach `min_ratio` of the warm throughput.",
}


@pytest.mark.spec_check("cold_start")
def test_first_requests_are_not_slow(require: Callable[..., None]) -> None:
    require(PROPERTIES)
