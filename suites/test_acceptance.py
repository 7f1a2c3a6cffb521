"""The drafter must be of use on each kind of traffic, since easy prompts flatter it.

The whole interval of its accept length must lie above the workload's floor. A method that only copies earlier text
need only draft, and be accepted, where text repeats.
"""

from collections.abc import Callable
from typing import Any

from specconform._checks import acceptance
from specconform._checks.judgement import Judgement
from specconform._evidence.probes import Acceptance
from specconform._evidence.run import Arms
from specconform._matrix.matrix import Case


def test_drafts_are_accepted(
    case: Case,
    spec_workload: str,
    spec_concurrency: int,
    acceptance_evidence: Arms[Acceptance, Any],
    conform: Callable[[Judgement], None],
) -> None:
    conform(acceptance.reaches_floor(acceptance_evidence, case, spec_workload, spec_concurrency))
