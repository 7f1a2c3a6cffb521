"""The `request` table of a workload: settings of a chat request, under the names that the OpenAI routes use."""

import json
import math
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from specconform._base.errors import nearest
from specconform._matrix.values import KeyProblem, lower_keys

_RANGES: dict[str, tuple[type[int] | type[float], float, float]] = {
    "temperature": (float, 0, 100),
    "top_p": (float, 1e-9, 1),
    "top_k": (int, -1, 10**7),
    "min_p": (float, 0, 1),
    "frequency_penalty": (float, -2, 2),
    "presence_penalty": (float, -2, 2),
    "repetition_penalty": (float, 1e-9, 100),
    "seed": (int, -(2**63), 2**63 - 1),
    "max_tokens": (int, 1, 10**7),
}
_KINDS: dict[str, tuple[tuple[type, ...], str]] = {
    "chat_template_kwargs": ((dict,), "a table"),
    "logit_bias": ((dict,), "a table of token ids and numbers"),
    "response_format": ((dict,), "a table"),
    "tool_choice": ((str, dict), "a string or a table"),
    "parallel_tool_calls": ((bool,), "true or false"),
    "reasoning_effort": ((str,), "a string"),
    "stop": ((str, list), "a string or a list of them"),
    "ignore_eos": ((bool,), "true or false"),
    "extra_body": ((dict,), "a table"),  # for an engine's own keys, so that a misspelt one above is still caught
}
# We fill these in, or could not count a reply with them.
NOT_SETTINGS = ("model", "messages", "prompt", "tools", "stream", "stream_options", "n", "best_of")


def problem_with(key: str, value: Any) -> str | None:
    """Why this cannot be the value of a setting that we know."""
    if key in _RANGES:
        kind, low, high = _RANGES[key]
        if isinstance(value, bool) or not isinstance(value, (kind, int)) or not low <= value <= high:
            return f"should be {'a whole' if kind is int else 'a'} number from {low:g} to {high:g}"
    elif key in _KINDS and not (isinstance(value, _KINDS[key][0]) and _items_fit(key, value)):
        return f"should be {_KINDS[key][1]}"
    return None


def _items_fit(key: str, value: Any) -> bool:
    if key == "logit_bias":
        return all(token.isdecimal() and _is_number(bias) for token, bias in value.items())
    return key != "stop" or all(isinstance(each, str) and each for each in value)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def flattened(settings: Mapping[str, Any]) -> dict[str, Any]:
    """As it goes on the wire."""
    return {key: value for key, value in settings.items() if key != "extra_body"} | dict(settings.get("extra_body", {}))


def _unquoted(key: str, value: Any) -> Any:
    """A number that comes from a variable stands in quotes."""
    try:
        return _RANGES[key][0](value) if key in _RANGES and isinstance(value, str) else value
    except ValueError:
        return value


def _checked(table: dict[str, Any]) -> dict[str, Any]:
    table = {key: _unquoted(key, value) for key, value in table.items()}
    for key, value in table.items():
        if key not in NOT_SETTINGS and key not in (known := [*_RANGES, *_KINDS]):
            raise KeyProblem(f"unknown key; {nearest(key, known)}; an engine's own keys go in extra_body", key)
        if problem := problem_with(key, value):
            raise KeyProblem(problem, key)
    for key, value in flattened(table).items():
        place = (key,) if key in table else ("extra_body", key)
        if key in NOT_SETTINGS:
            raise KeyProblem("is set by specconform or by the prompts; leave it out", *place)
        if problem := problem_with(key, value):
            raise KeyProblem(problem, *place)
        try:
            json.dumps(value, allow_nan=False)
        except (TypeError, ValueError):
            raise KeyProblem("holds a date, a time, inf or nan, which JSON cannot carry", *place) from None
    return table


RequestSettings = Annotated[dict[str, Any], BeforeValidator(lower_keys), AfterValidator(_checked)]
