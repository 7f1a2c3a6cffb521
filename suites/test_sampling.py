"""Sampling settings must hold for every token of an accepted run.

A ban, a bias, a penalty and each cut-off apply to drafted tokens as to any other. Sampled tokens follow the baseline's
distribution, by a test that fails a healthy server once in 1,000 runs at most.
"""

from collections.abc import Callable

import pytest

from specconform._checks import sampling
from specconform._checks.judgement import Judgement
from specconform._evidence.run import Arms
from specconform._evidence.sampling import Rescored, Sampled


@pytest.mark.usefixtures("case")
def test_settings_hold_and_samples_follow_the_baseline(
    sampling_evidence: Arms[Sampled, Rescored], conform: Callable[[Judgement], None]
) -> None:
    conform(sampling.holds_in_runs(sampling_evidence))
