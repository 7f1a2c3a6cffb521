"""Tool definitions in OpenAI's form, with names and schemas that servers accept."""

import json
import math
import re
from typing import Any

from specconform._prompts.fields import BadRow, Unusable, expect, fields_of, first_of

# BFCL writes the types of Python, Java and JavaScript.
_SPELLINGS = {
    "object": ("dict", "hashmap", "hashtable", "map"),
    "array": ("list", "tuple", "set", "arraylist", "queue", "stack"),
    "string": ("str", "char"),
    "integer": ("int", "long", "short", "byte", "bigint"),
    "number": ("float", "double"),
    "boolean": ("bool",),
    "null": ("none",),
}
_TYPES = {spelling: name for name, others in _SPELLINGS.items() for spelling in (name, *others)}
_SCHEMA_MAPS = ("properties", "patternProperties", "$defs", "definitions")
_SUBSCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not")
_LEADING = ("type", "description", "properties", "required")
_KEYWORDS = {word.lower(): word for word in (*_LEADING, *_SCHEMA_MAPS, *_SUBSCHEMAS, "enum", "default", "format")}


def read_tools(value: Any, *, verbatim: bool) -> tuple[dict[str, Any], ...]:
    """With `verbatim`, one that is in OpenAI's form already stays as it is."""
    if isinstance(value, str):  # columnar exports store them as JSON text
        try:
            value = json.loads(value or "[]")
            json.dumps(value, ensure_ascii=False).encode()
        except (ValueError, RecursionError) as error:
            raise BadRow("the tools are a string that is not valid JSON") from error
    if value is None:
        return ()
    given = [value] if isinstance(value, dict) else expect(value, list, "the tools")
    read = [_tool(tool) for tool in given]
    return tuple(own if verbatim and own.keys() == ours.keys() else ours for own, ours in zip(given, read, strict=True))


def read_call(value: Any) -> dict[str, Any]:
    """A call that the assistant made earlier in the conversation."""
    call = fields_of(value, "a tool call")
    function = fields_of(call.get("function", call), "a tool call's function")
    arguments = function.get("arguments", {})
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False, sort_keys=True)
    identity = {"id": str(call["id"])} if "id" in call else {}
    return {**identity, "type": "function", "function": {"name": _name(function), "arguments": arguments}}


def _tool(value: Any) -> dict[str, Any]:
    tool = fields_of(value, "a tool")
    given = fields_of(tool.get("function", tool), "a tool's function")
    if "name" not in given and tool.get("type", "function") != "function":
        raise Unusable("with a tool that the provider hosts")
    schema = first_of(given, "parameters", "input_schema")  # the second is Anthropic's
    parameters = expect({"type": "object", "properties": {}} if schema is None else schema, dict, "a tool's parameters")
    function = {
        "name": _name(given),
        "description": expect(given.get("description", ""), str, "a tool's description"),
        "parameters": _schema(parameters),
    }
    return {"type": "function", "function": function}


def _name(function: dict[str, Any]) -> str:
    name = expect(function.get("name") or None, str, "a tool's name")
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]


def _schema(value: Any) -> Any:
    """Keys come out in a fixed order, since the model reads them in order and the file's order is an accident."""
    if isinstance(value, list):
        return [_schema(item) for item in value]
    if not isinstance(value, dict):
        return value
    given = {_KEYWORDS.get(key.strip().lower()) or key: item for key, item in value.items()}
    schema: dict[str, Any] = {}
    for key in [key for key in _LEADING if key in given] + sorted(given.keys() - set(_LEADING)):
        item = given[key]
        if key == "type":
            types = [_type(name) for name in (item if isinstance(item, list) else [item])]
            if types and None not in types:
                schema[key] = types if isinstance(item, list) else types[0]
        elif key in _SCHEMA_MAPS:
            members = expect(item, dict, f"{key!r} in a tool's parameters")
            schema[key] = {name: _schema(members[name]) for name in sorted(members)}
        elif key != "optional":  # BFCL's own keyword; `required` says the same
            schema[key] = _schema(item) if key in _SUBSCHEMAS else _literal(item)
    return schema


def _type(value: Any) -> str | None:
    name = expect(value, str, "a type in a tool's parameters").strip().lower()
    if name not in (*_TYPES, "any", ""):
        raise BadRow(f"a tool's parameters use the type {name[:40]!r}; known: {', '.join(_SPELLINGS)}")
    return _TYPES.get(name)


def _literal(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _literal(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return [_literal(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        raise BadRow(f"a tool's parameters hold {value}, which JSON cannot carry")
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value
