"""The server must survive its highest concurrency.

On every rung of the ladder it must stay up, fail no request, and keep under the operator's ceiling.
"""

from collections.abc import Callable

from specconform._checks import memory
from specconform._checks.judgement import Judgement
from specconform._evidence.probes import Ladder
from specconform._evidence.run import Arms
from specconform._matrix.matrix import Case


def test_survives_high_concurrency(
    case: Case, memory_evidence: Arms[Ladder, Ladder], conform: Callable[[Judgement], None]
) -> None:
    conform(memory.stays_under_ceiling(memory_evidence, case.checks.memory))
