"""A drafter that is loaded must be used, and counted truly.

Every request that suits the drafter gets drafts of k tokens: the first and the last, repeated or new, streamed, with
the prompt cache off, with a prompt as long as the context, and under load. The counters agree with each other and with
the tokens delivered.
"""

from collections.abc import Callable
from typing import Any

from specconform._checks import drafting
from specconform._checks.judgement import Judgement
from specconform._evidence.drafting import Drafting
from specconform._evidence.run import Arms
from specconform._matrix.matrix import Case


def test_every_suitable_request_is_drafted(
    case: Case, drafting_evidence: Arms[Drafting, Any], conform: Callable[[Judgement], None]
) -> None:
    conform(drafting.drafts_throughout(drafting_evidence, case))
