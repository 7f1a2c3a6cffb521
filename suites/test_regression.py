"""An upgrade must be no worse than the run that was last approved.

Each case is held against itself in that run, on the prompts that both sent. A new failure, a test that is no longer
judged, and a clear drop in accept length or speed-up all fail. This test exists only when an approved run is given.
"""

from collections.abc import Callable

from specconform._checks import regression
from specconform._checks.judgement import Judgement


def test_no_worse_than_the_approved_run(both_runs: regression.BothRuns, conform: Callable[[Judgement], None]) -> None:
    conform(regression.no_worse(both_runs))
