"""A server must not wear out.

Under mixed traffic, acceptance and speed do not fall and memory does not grow. Then, of hundreds of concurrent tool
chats, none loses its call. This runs only if the matrix has a table [checks.soak].
"""

from collections.abc import Callable

import pytest

PROPERTIES = {
    "missing_tool_call.under_load": "No chat ends before its tool call, if none of the baseline's does.",
    "invalid_json.under_load": "The arguments of each of those calls are JSON.",
    "empty_tool_call.under_load": "Each of those calls has its arguments.",
    "memory_leak": "Memory does not keep growing.",
    "decay.acceptance": "Acceptance does not fall over time.",
    "decay.speed": "Throughput does not fall over time.",
}


@pytest.mark.spec_check("soak")
def test_acceptance_speed_and_memory_stay_level(require: Callable[..., None]) -> None:
    require(PROPERTIES)
