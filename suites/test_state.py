"""A request must not depend on the requests before it.

Its reply is right and its drafts are accepted on a prefix-cache hit, on a later turn, after longer, shorter and sampled
requests, and after or beside a cancelled stream. The prefix cache serves as much as it does without speculation.
"""

from collections.abc import Callable

from specconform._checks import state
from specconform._checks.judgement import Judgement
from specconform._evidence.run import Arms
from specconform._evidence.state import Replayed, Series
from specconform._matrix.matrix import Case


def test_a_request_does_not_depend_on_earlier_ones(
    case: Case, state_evidence: Arms[Series, Replayed], conform: Callable[[Judgement], None]
) -> None:
    conform(state.is_independent(state_evidence, case))
