"""Drafts must not carry a reply past its grammar.

Replies under a JSON schema, and required tool calls, must be valid and complete, even when the prompt tempts the
drafter with text that the schema forbids: greedy and sampled, alone and in mixed batches.
"""

from collections.abc import Callable

import pytest

PROPERTIES = {
    "invalid_json": "A reply under a schema is JSON.",
    "invalid_json.after_reasoning": "The content that follows reasoning is JSON.",
    "invalid_json.tool_call": "The arguments of a tool call are JSON.",
    "schema_violation": "A reply follows its schema.",
    "schema_violation.after_reasoning": "The content that follows reasoning follows its schema.",
    "schema_violation.tool_call": "The arguments of a tool call follow their schema.",
    "missing_tool_call": "A required tool call is made.",
    "empty_tool_call": "A tool call has its name and its arguments.",
    "never_ends": "A constrained reply ends, if the baseline's does.",
}


@pytest.mark.spec_check("structured")
def test_replies_and_tool_calls_follow_their_schemas(require: Callable[..., None]) -> None:
    require(PROPERTIES)
