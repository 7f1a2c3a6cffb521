"""A logged request's own settings, under the names that the OpenAI chat route gives them."""

import json
from collections.abc import Collection
from contextlib import suppress
from typing import Any

_LIMITS = ("max_completion_tokens", "max_tokens", "max_output_tokens", "max_new_tokens", "n_predict")
# In a row that may be a data set's, any other field is a label or an answer.
_KNOWN = frozenset((
    *("temperature", "top_p", "top_k", "min_p", "frequency_penalty", "presence_penalty", "repetition_penalty", "seed"),
    *("logit_bias", "stop", "stop_token_ids", "ignore_eos", "min_tokens", "bad_words", "n", "best_of"),
    *("logprobs", "top_logprobs", "chat_template_kwargs", "reasoning_effort", "thinking_token_budget"),
    *("tool_choice", "parallel_tool_calls", "response_format", "structured_outputs", "grammar", "json_schema"),
    *("guided_json", "guided_regex", "guided_choice", "guided_grammar", "extra_body", "stop_sequences", *_LIMITS),
))  # fmt: skip
# These say how a reply is delivered or kept, and not what it holds.
_OF_THE_ROUTE = ("model", "stream", "stream_options", "include", "truncation", "background", "anthropic_version")


def read_settings(fields: dict[str, Any], *, prompt_keys: Collection[str], is_request: bool) -> dict[str, Any]:
    """With the token limit as `max_tokens`. Values are checked only where they are to be sent."""
    if not is_request and _KNOWN.isdisjoint(fields):
        return {}
    wanted = fields.keys() - {*prompt_keys, *_OF_THE_ROUTE} if is_request else fields.keys() & _KNOWN
    settings = {key: _typed(key, fields[key]) for key in sorted(wanted)}
    if isinstance(extra := settings.pop("extra_body", None), dict):
        settings |= {key: value for key, value in extra.items() if value is not None}
    limits = [settings.pop(key) for key in _LIMITS if key in settings]
    if limits and limits[0] not in (0, -1):  # those mean no limit
        settings["max_tokens"] = limits[0]
    if "stop_sequences" in settings:
        settings["stop"] = settings.pop("stop_sequences")
    if "tool_choice" in settings:
        settings["tool_choice"] = _tool_choice(settings["tool_choice"])
    match fields.get("reasoning"):
        case {"effort": str(effort)}:
            settings["reasoning_effort"] = effort
    match fields.get("text"):
        case {"format": {"type": "json_schema", **schema}}:
            settings["response_format"] = {"type": "json_schema", "json_schema": schema}
        case {"format": {"type": "json_object"} as form}:
            settings["response_format"] = form
    match fields.get("thinking"), settings.get("chat_template_kwargs", {}):
        case {"type": str(state)}, dict(kwargs):
            settings["chat_template_kwargs"] = {"enable_thinking": state != "disabled"} | kwargs
    return {key: value for key, value in settings.items() if key not in ("reasoning", "text", "thinking")}


def _typed(key: str, value: Any) -> Any:
    """A table's cells are text, and a data frame turns 20 into 20.0."""
    if (
        key in _KNOWN
        and isinstance(value, str)
        and (key not in ("stop", "grammar", "guided_regex", "guided_grammar") or value[:2] == '["')
    ):
        with suppress(ValueError):
            value = json.loads(value.lower() if value.lower() in ("true", "false") else value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _tool_choice(choice: Any) -> Any:
    match choice:
        case {"type": "tool" | "function", "name": name}:
            return {"type": "function", "function": {"name": name}}
        case {"type": "auto" | "none" | "any" as kind}:
            return "required" if kind == "any" else kind
    return choice
