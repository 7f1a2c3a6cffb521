"""Drafts must not carry a reply past its grammar.

Replies under a JSON schema, and required tool calls, must be valid and complete, even when the prompt tempts the
drafter with text that the schema forbids: greedy and sampled, alone and in mixed batches.
"""

from collections.abc import Callable

import pytest

from specconform._checks import structured
from specconform._checks.judgement import Judgement
from specconform._evidence.run import Arms
from specconform._evidence.structured import Documents


@pytest.mark.usefixtures("case")
def test_replies_and_tool_calls_follow_their_schemas(
    structured_evidence: Arms[Documents, Documents], conform: Callable[[Judgement], None]
) -> None:
    conform(structured.follows_the_schema(structured_evidence))
