"""Speculation must not cost requests that are served in time.

Both servers get the same requests at the same random times, at each of a workload's rates. A request counts if it meets
the limits on TTFT and TPOT. This runs only if the matrix sets `ttft_ms` or `tpot_ms` in [checks.goodput].
"""

from collections.abc import Callable

import pytest

PROPERTIES = {
    "no_goodput": "Some requests are served within `ttft_ms` and `tpot_ms`.",
    "low_goodput": "The requests a second within those limits are at least `min_ratio` times the baseline's.",
}


@pytest.mark.spec_check("goodput")
def test_requests_are_served_in_time(require: Callable[..., None], spec_workload: str, spec_concurrency: int) -> None:
    require(PROPERTIES)
