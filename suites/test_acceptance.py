"""The drafter must be of use on each kind of traffic, since easy prompts flatter it.

The whole interval of its accept length must lie above the workload's floor. A method that only copies earlier text
need only draft, and be accepted, where text repeats.
"""

from collections.abc import Callable

import pytest

PROPERTIES = {
    "no_drafts": "The server drafts tokens on this workload.",
    "low_acceptance": "The accept length and the acceptance rate are above their floors.",
}


@pytest.mark.spec_check("acceptance")
def test_drafts_are_accepted(require: Callable[..., None], spec_workload: str, spec_concurrency: int) -> None:
    require(PROPERTIES)
