"""An upgrade must be no worse than the run that was last approved.

Each case is compared with itself in that run, on the prompts that both sent. A new failure, a test that is no longer
judged, and a clear drop in accept length or speed-up all fail. This test exists only when an approved run is given.
"""

from collections.abc import Callable

import pytest

PROPERTIES = {
    "new_finding": "There is no finding that the approved run lacked.",
    "grown_finding": "No finding has clearly grown.",
    "changed_template": "The chat template renders the same messages as before.",
    "changed_output": "The model's logprobs have moved no further than other kernels explain.",
    "drop.memory": "The highest safe concurrency has not fallen.",
    "drop.throughput": "The server has not become slower.",
    "drop.speedup": "The speed-up has not fallen.",
    "drop.goodput": "The requests a second within the limits on latency have not fallen.",
    "drop.acceptance": "The accept length has not fallen.",
    "drop.cold_start": "A slow start has not become slower.",
    "missing_case": "Every case of the approved run is still in the matrix.",
    "missing_test": "Every test of the approved run is still judged.",
}


@pytest.mark.spec_check("regression")
def test_no_worse_than_the_approved_run(require: Callable[..., None]) -> None:
    require(PROPERTIES)
