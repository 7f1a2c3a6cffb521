"""The server must survive its highest concurrency.

At every concurrency that is tested, it must stay up, fail no request, and keep under the operator's ceiling.
"""

from collections.abc import Callable

import pytest

PROPERTIES = {
    "over_ceiling.peak": "Peak memory stays under `max_peak` at every concurrency.",
    "over_ceiling.cost": "Speculation adds no more memory than `max_over_baseline`.",
}


@pytest.mark.spec_check("memory")
def test_survives_high_concurrency(require: Callable[..., None]) -> None:
    require(PROPERTIES)
