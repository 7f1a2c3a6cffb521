"""A default ladder of concurrency stops one rung above what the server runs at once."""

import contextlib

from specconform._base.errors import SpecconformError
from specconform._evidence.run import Selected
from specconform._matrix.matrix import Matrix
from specconform._matrix.profiles import FIRST_WORKLOAD_CONCURRENCY, up_to_capacity
from specconform._runner import plan
from specconform.checks._shared.comparison import BEYOND_CAPACITY


def why_skipped(matrix: Matrix, test: Selected) -> str | None:
    """A higher rung would only lengthen the queue. It keeps its test, so that test ids do not depend on a flag."""
    if not test.concurrency or test.workload != matrix.on_default_ladder:
        return None
    ladder = matrix.sizes.of(FIRST_WORKLOAD_CONCURRENCY)
    with contextlib.suppress(SpecconformError):  # a stored run is read where its engine may not be installed
        limit = plan.speculative(matrix, matrix.cases[test.case])._max_sequences()
        if test.concurrency in ladder and test.concurrency not in up_to_capacity(ladder, limit):
            return f"{BEYOND_CAPACITY} ({limit}); to send this load, list it in workloads.{test.workload}.concurrency"
    return None
