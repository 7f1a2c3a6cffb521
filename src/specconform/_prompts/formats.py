"""Recognises a row by its fields, and turns it into a prompt."""

import json
import re
from dataclasses import replace
from typing import Any, NamedTuple

from specconform._base.errors import nearest
from specconform._prompts import messages
from specconform._prompts.fields import BadRow, Unusable, expect, fields_of, filled, first_of
from specconform._prompts.pool import Prompt
from specconform._prompts.rows import Line
from specconform._prompts.settings import read_settings
from specconform._prompts.tools import read_tools

LIST_KEYS = ("conversations", "conversation", "messages", "turns")
TEXT_KEYS = ("question", "problem", "prompt", "instruction", "text", "input")
PROMPT_KEYS = (*LIST_KEYS, *TEXT_KEYS)
# Where a batch file or a gateway's log holds the request itself.
WRAPPER_KEYS = ("body", "request", "request_body", "params", "payload")
_SYSTEM_KEYS = ("system", "system_prompt")
_TOOL_KEYS = ("tools", "functions", "function")
_ROUTE_KEYS = ("url", "path", "endpoint", "route")
_ID_KEYS = ("id", "task_id", "question_id", "unique_id", "prompt_id", "custom_id")
_SAFE_ID = re.compile(r"\w[\w./:@+-]{0,63}", re.ASCII)  # ids end up in reports and in commands to paste
_OTHER_ROUTE = re.compile(r"/v\d/(embeddings|moderations|rerank|score|images/\w+|audio/\w+|models)$")
_SPEC_BENCH_TASKS = ("translation", "summarization", "qa", "math_reasoning", "rag")
_SPEED_BENCH_PLACEHOLDER = "FULL BENCHMARK DATA SHOULD BE FETCHED FROM THE SOURCE"


class Reading(NamedTuple):
    """What a workload's keys change in how its rows are read."""

    column: str | None = None  # the field that holds the prompt
    conversations: bool = False  # a logged conversation keeps its system prompt
    verbatim: bool = False  # tools and messages stay as the client sent them


def read_prompt(row: Any, reading: Reading) -> tuple[str, Prompt]:
    """The name of the row's format, and its prompt. The id is empty where the row has none."""
    if isinstance(row, str) and not reading.column:
        return "plain text" if isinstance(row, Line) else "prompt", Prompt("", messages=messages.asked(row, "the row"))
    outer = _picked(row, reading.column) if reading.column else fields_of(row, "the row")
    fields, request = _unwrapped(outer)
    route = str(first_of(fields, *_ROUTE_KEYS) or "").partition("?")[0].rstrip("/")
    if _OTHER_ROUTE.search(route):
        raise Unusable("for a route that generates no text")
    key = next((key for key in PROMPT_KEYS if key in fields), None)
    if key == "text" and "input" in fields and not isinstance(fields[key], str):  # a Responses request's format
        key = "input"
    if key is None:
        raise _no_prompt(row) if fields is outer else Unusable("with a request that holds no prompt")
    name = _format(key, fields, request, route)
    prompt = _prompt(name, key, fields, reading)
    used = (*PROMPT_KEYS, *_SYSTEM_KEYS, *_TOOL_KEYS, *_ID_KEYS, "instructions")
    settings = read_settings(request or fields, prompt_keys=used, is_request=bool(request))
    limit = settings.pop("max_tokens") if type(settings.get("max_tokens")) is int else None
    return name, replace(prompt, id=_own_id(fields), settings=settings, max_tokens=limit)


def describe(formats: set[str]) -> str:
    """What to call a file whose rows are in these formats."""
    names = formats - {"MT-Bench"} if "Spec-Bench" in formats else formats  # Spec-Bench contains MT-Bench
    return "plain text" if names == {"plain text"} else f"{' and '.join(sorted(names))} format"


def _prompt(name: str, key: str, fields: dict[str, Any], reading: Reading) -> Prompt:
    value, what, later = fields[key], repr(key), tuple[str, ...]()
    value = _decoded(value, what) if key in LIST_KEYS else value
    system = messages.system_prompt(first_of(fields, *_SYSTEM_KEYS, *["instructions"] * (name == "OpenAI Responses")))
    if name == "OpenAI completions" and isinstance(value, list):
        if len(value) != 1 or not isinstance(value[0], str):
            raise Unusable("with token ids or several prompts")
        value = value[0]
    if name in ("HumanEval", "raw text", "OpenAI completions"):
        return Prompt("", text=filled(value, what))
    if name == "ShareGPT":
        turns, later = messages.opening(expect(value, list, what), with_system=reading.conversations)
        return Prompt("", messages=_under(system if reading.conversations else (), turns), later_turns=later)
    if name in ("MT-Bench", "Spec-Bench", "SPEED-Bench", "BFCL"):  # later turns need the model's answer to the first
        if (each := expect(value, list, what)) and not isinstance(each[0], dict):
            _refuse_placeholders(each)
            value, later = each[0], messages.later_turns(each[1:])
        value = value or ""
    elif name == "Alpaca" and (
        context := expect(fields.get("input", fields.get("context", "")), str, "'input'").strip()
    ):
        value = f"{filled(value, what)}\n\n{context}"
    elif name == "OpenAI Responses":
        if "previous_response_id" in fields:
            raise Unusable("that continue a stored response")
        value = messages.of_responses_input(value) if isinstance(value, list) else value
    if key == "messages" or isinstance(value, list):
        turns = messages.chat(expect(value, list, what), verbatim=reading.verbatim)
    else:
        turns = messages.asked(value, what)
    tools = read_tools(first_of(fields, *_TOOL_KEYS), verbatim=reading.verbatim)
    return Prompt("", messages=_under(system, turns), tools=tools, later_turns=later)


def _under(system: tuple[messages.Message, ...], turns: tuple[messages.Message, ...]) -> tuple[messages.Message, ...]:
    """Chat templates take one system prompt, and only at the start."""
    if not system or turns[0]["role"] != "system":
        return (*system, *turns)
    if (first := turns[0]["content"]) == (beside := system[0]["content"]) or not isinstance(first, str):
        return turns
    return (turns[0] | {"content": f"{beside}\n\n{first}"}, *turns[1:])


def _refuse_placeholders(turns: list[Any]) -> None:
    if any(isinstance(turn, str) and turn.lstrip().startswith(_SPEED_BENCH_PLACEHOLDER) for turn in turns):
        raise BadRow(
            "is a SPEED-Bench placeholder, not a prompt; run prepare_data.py of NVIDIA/Model-Optimizer's "
            "examples/specdec_bench, and name the test.parquet that it writes"
        )


def _picked(row: Any, column: str) -> dict[str, Any]:
    """The row's fields, with that one as its only prompt."""
    if isinstance(row, str):
        raise BadRow(f"has no fields, so no column {column!r}; leave the key column out")
    fields, name = fields_of(row, "the row"), column.strip().lower()
    if name not in (names := [key.strip().lower() for key in row]):
        raise BadRow(f"has no column {column!r}; {nearest(name, [each[:40] for each in names])}")
    if (value := fields.get(name)) is None:
        raise Unusable("empty")
    if isinstance(value, str) and re.match(r'\s*\[\s*\{\s*"(role|content)"|\s*\{\s*"(model|messages)"', value):
        value = _decoded(value, repr(column))
    key = name if name in PROMPT_KEYS else "body" if isinstance(value, dict) else "prompt"
    dropped = {*PROMPT_KEYS, *WRAPPER_KEYS, name} - ({"input"} if key == "instruction" else set())
    return {each: item for each, item in fields.items() if each not in dropped} | {key: value}


def _unwrapped(fields: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The row's fields with those of a request inside it, and the request's alone."""
    request: dict[str, Any] = {}
    inner = fields
    while key := next((key for key in WRAPPER_KEYS if holds_object(inner.get(key))), None):
        if not inner.keys().isdisjoint(PROMPT_KEYS) and not (key == "body" and isinstance(inner[key], dict)):
            break
        inner = fields_of(_decoded(inner[key], repr(key)), repr(key))
        fields, request = fields | inner, request if inner.keys().isdisjoint(PROMPT_KEYS) else inner
    return fields, request


def holds_object(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, str) and bool(re.match(r'\s*\{\s*["}]', value)))


def _decoded(value: Any, what: str) -> Any:
    """Tables and logs hold lists and objects as JSON text."""
    if not isinstance(value, str):
        return value
    try:
        value = json.loads(value)
        json.dumps(value, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise Unusable("with half an emoji in JSON text") from None
    except ValueError:
        raise BadRow(f"{what} should be a list or an object, but is a string that is not valid JSON") from None
    return value


def _format(key: str, fields: dict[str, Any], request: dict[str, Any], route: str) -> str:
    value = fields[key]
    match key:
        case "conversations" | "conversation":
            return "ShareGPT"
        case "messages":
            return "Anthropic" if "system" in fields or route.endswith("/messages") else "OpenAI chat"
        case "turns" if "src_id" in fields and "source" in fields:
            return "SPEED-Bench"
        case "turns":
            return "Spec-Bench" if str(fields.get("category")).lower() in _SPEC_BENCH_TASKS else "MT-Bench"
        case "question" if isinstance(value, list):
            return "BFCL"
        case "question" if "####" in str(fields.get("answer")):
            return "GSM8K"
        case "problem":
            return "MATH"
        case "prompt" if "entry_point" in fields or str(fields.get("task_id")).lower().startswith("humaneval"):
            return "HumanEval"
        case "prompt" if route.endswith(("/v1/completions", "/completion")) or ("model" in request and not route):
            return "OpenAI completions"
        case "prompt" if isinstance(value, list) and value and isinstance(value[0], str):
            return "MT-Bench"  # as Hugging Face's copy names the turns
        case "instruction":
            return "Alpaca"
        case "input" if request or isinstance(value, list) or not fields.keys().isdisjoint(("model", "instructions")):
            return "OpenAI Responses"
        case "text":
            return "raw text"
    return "prompt"


def _no_prompt(row: dict[str, Any]) -> Exception:
    names = {key.strip().lower(): value for key, value in row.items()}
    if names.keys() & PROMPT_KEYS or any(key in names and names[key] in (None, "", {}, "{}") for key in WRAPPER_KEYS):
        return Unusable("empty")
    found = ", ".join(repr(key[:40]) for key in list(row)[:8]) or "none"
    return BadRow(
        f"has no field that holds a prompt; its fields: {found}; "
        f'name one with the workload\'s column = "...", or call it one of: {", ".join(PROMPT_KEYS)}'
    )


def _own_id(fields: dict[str, Any]) -> str:
    value = first_of(fields, *_ID_KEYS)
    if isinstance(value, float) and value.is_integer():  # a data frame turns 81 into 81.0
        value = int(value)
    text = str(value).strip() if isinstance(value, str | int) else ""
    return text if _SAFE_ID.fullmatch(text) else ""
