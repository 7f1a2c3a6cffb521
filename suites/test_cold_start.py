"""A server that says it is ready must be ready.

Its first five requests must reach a share of its warm throughput, unless the engine starts as slowly without
speculation. A slow boot is tried a second time before it counts.
"""

from collections.abc import Callable

from specconform._checks import cold_start
from specconform._checks.judgement import Judgement
from specconform._evidence.probes import ColdStart
from specconform._evidence.run import Arms
from specconform._matrix.matrix import Case


def test_first_requests_are_not_slow(
    case: Case, cold_start_evidence: Arms[ColdStart, ColdStart], conform: Callable[[Judgement], None]
) -> None:
    conform(cold_start.warms_up_quickly(cold_start_evidence, case.checks.cold_start))
