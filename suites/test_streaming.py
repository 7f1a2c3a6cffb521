"""A stream must say what the whole reply says, although one chunk may now hold many tokens.

Through the `openai` client, the joined chunks must equal the whole reply in content, reasoning, tool calls, finish
reason and usage, also where a character takes several tokens.
"""

from collections.abc import Callable

import pytest

from specconform._checks import streaming
from specconform._checks.judgement import Judgement
from specconform._evidence.run import Arms
from specconform._evidence.streaming import Comparisons


@pytest.mark.usefixtures("case")
def test_joined_chunks_equal_the_whole_reply(
    streaming_evidence: Arms[Comparisons, Comparisons], conform: Callable[[Judgement], None]
) -> None:
    conform(streaming.chunks_make_the_whole(streaming_evidence))
