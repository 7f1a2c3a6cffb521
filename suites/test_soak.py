"""A server must not wear out.

Under mixed traffic, acceptance and speed do not fall and memory does not grow. This runs only if the matrix has a
table [checks.soak], for its `seconds`.
"""

from collections.abc import Callable

import pytest

from specconform._checks import soak
from specconform._checks.judgement import Judgement
from specconform._evidence.run import Arms
from specconform._evidence.soak import Soak


@pytest.mark.usefixtures("case")
def test_acceptance_speed_and_memory_stay_level(
    soak_evidence: Arms[Soak, Soak], conform: Callable[[Judgement], None]
) -> None:
    conform(soak.stays_level(soak_evidence))
