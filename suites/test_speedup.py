"""Speculation must pay for itself.

Both servers get the same requests, on each workload and at each concurrency. The whole interval of the ratio of their
speeds must lie above the floor. A server that is too slow is booted a second time before it counts.
"""

from collections.abc import Callable

from specconform._checks import speedup
from specconform._checks.judgement import Judgement
from specconform._evidence.run import Arms
from specconform._evidence.speedup import Speeds
from specconform._matrix.matrix import Case


def test_speculation_is_faster(
    case: Case,
    spec_workload: str,
    spec_concurrency: int,
    speedup_evidence: Arms[Speeds, Speeds],
    conform: Callable[[Judgement], None],
) -> None:
    conform(speedup.pays_off(speedup_evidence, case, spec_workload, spec_concurrency))
