"""A server must not wear out.

Under mixed traffic, acceptance and speed do not fall and memory does not grow. This runs only if the matrix has a
table [checks.soak], for its `seconds`.
"""

from collections.abc import Callable

import pytest

PROPERTIES = {
    "memory_leak": "Memory does not keep growing.",
    "decay.acceptance": "Acceptance does not fall over time.",
    "decay.speed": "Throughput does not fall over time.",
}


@pytest.mark.spec_check("soak")
def test_acceptance_speed_and_memory_stay_level(require: Callable[..., None]) -> None:
    require(PROPERTIES)
