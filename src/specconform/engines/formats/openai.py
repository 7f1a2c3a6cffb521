"""The shape of a reply on the OpenAI routes, whichever engine gives it."""

from specconform.engines.formats import Format


class _Function(Format):
    name: str | None = None
    arguments: str | None = None


class _ToolCall(Format):
    index: int | None = None
    function: _Function | None = None


class _Part(Format):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[_ToolCall] | None = None


class _Choice(Format):
    message: _Part | None = None
    delta: _Part | None = None
    text: str | None = None
    finish_reason: str | None = None


class _Usage(Format):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class OpenAiMessage(Format):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
