"""Recognises a row by its fields, and turns it into a prompt."""

import re
from typing import Any

from specconform._base.errors import nearest
from specconform._prompts.fields import BadRow, Unusable, expect, fields_of, first_of
from specconform._prompts.pool import Prompt
from specconform._prompts.rows import Line
from specconform._prompts.tools import read_call, read_tools

_PROMPT_KEYS = ("conversations", "conversation", "messages", "turns", "question", "problem", "prompt", "text")
_ID_KEYS = ("id", "task_id", "question_id", "unique_id", "prompt_id", "custom_id")
_SAFE_ID = re.compile(r"\w[\w./:@+-]{0,63}", re.ASCII)  # ids end up in reports and in commands to paste
_SPEC_BENCH_TASKS = ("translation", "summarization", "qa", "math_reasoning", "rag")
_ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bing", "bard", "model"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "function"), "tool"),
}


def read_prompt(row: Any) -> tuple[str, Prompt]:
    """The name of the row's format, and its prompt. The id is empty where the row has none."""
    if isinstance(row, str):
        return "plain text" if isinstance(row, Line) else "prompt", Prompt("", messages=_asked(row, "the row"))
    fields = fields_of(row, "the row")
    if isinstance(fields.get("body"), dict):  # a request in an OpenAI batch file
        fields |= fields_of(fields["body"], "'body'")
    key = next((key for key in _PROMPT_KEYS if key in fields), None)
    if key is None:
        raise _no_prompt(row)
    name, value, what, own_id = _format(key, fields), fields[key], repr(key), _own_id(fields)
    if name in ("HumanEval", "raw text"):
        return name, Prompt(own_id, text=_filled(value, what))
    if name == "ShareGPT":
        return name, Prompt(own_id, messages=_first_human_turn(expect(value, list, what)))
    if name in ("MT-Bench", "Spec-Bench", "BFCL"):  # later turns need the model's answer to the first
        turns = expect(value, list, what)
        value = turns if turns and isinstance(turns[0], dict) else next(iter(turns), "")
    messages = _chat(expect(value, list, what)) if key == "messages" or isinstance(value, list) else _asked(value, what)
    return name, Prompt(own_id, messages=messages, tools=read_tools(first_of(fields, "tools", "functions", "function")))


def describe(formats: set[str]) -> str:
    """What to call a file whose rows are in these formats."""
    names = formats - {"MT-Bench"} if "Spec-Bench" in formats else formats  # Spec-Bench contains MT-Bench
    return "plain text" if names == {"plain text"} else f"{' and '.join(sorted(names))} format"


def _format(key: str, fields: dict[str, Any]) -> str:
    value = fields[key]
    match key:
        case "conversations" | "conversation":
            return "ShareGPT"
        case "messages":
            return "OpenAI chat"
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
        case "prompt" if isinstance(value, list) and value and isinstance(value[0], str):
            return "MT-Bench"  # as Hugging Face's copy names the turns
        case "text":
            return "raw text"
    return "prompt"


def _no_prompt(row: dict[str, Any]) -> Exception:
    if any(key.strip().lower() in _PROMPT_KEYS for key in row):
        return Unusable("empty")
    found = ", ".join(repr(key[:40]) for key in list(row)[:8]) or "none"
    return BadRow(f"has no field that holds a prompt; its fields: {found}; expected one of: {', '.join(_PROMPT_KEYS)}")


def _own_id(fields: dict[str, Any]) -> str:
    value = first_of(fields, *_ID_KEYS)
    if isinstance(value, float) and value.is_integer():  # a data frame turns 81 into 81.0
        value = int(value)
    text = str(value).strip() if isinstance(value, str | int) else ""
    return text if _SAFE_ID.fullmatch(text) else ""


def _filled(value: Any, what: str) -> str:
    text = expect(value, str, what)
    if not text.strip():
        raise Unusable("empty")
    return str(text)


def _asked(value: Any, what: str) -> tuple[dict[str, Any], ...]:
    return ({"role": "user", "content": _filled(value, what)},)


def _first_human_turn(turns: list[Any]) -> tuple[dict[str, Any], ...]:
    for number, turn in enumerate(turns, 1):
        fields = fields_of(turn, f"turn {number}")
        role = _ROLES.get(_speaker(fields, number))
        if role is None:  # scraped sets hold stray speakers; this one may or may not be the user
            raise Unusable("with a speaker who is neither human nor gpt")
        if role == "user":
            return _asked(_content(first_of(fields, "value", "content", "text") or "", number), "")
    raise Unusable("without a user turn")


def _chat(turns: list[Any]) -> tuple[dict[str, Any], ...]:
    messages = [_message(turn, number) for number, turn in enumerate(turns, 1)]
    while messages and messages[-1]["role"] not in ("user", "tool"):
        messages.pop()
    if not any(message["role"] == "user" for message in messages):
        raise Unusable("without a user turn")
    _filled(messages[-1]["content"], "")
    return tuple(messages)


def _message(turn: Any, number: int) -> dict[str, Any]:
    fields = fields_of(turn, f"turn {number}")
    speaker = _speaker(fields, number)
    if speaker not in _ROLES:
        raise BadRow(f"turn {number} has the role {speaker[:40]!r}; {nearest(speaker[:40], set(_ROLES.values()))}")
    role, content = _ROLES[speaker], first_of(fields, "content", "value")
    if content is None and role == "assistant":
        content = ""
    message: dict[str, Any] = {"role": role, "content": _content(content, number)}
    if calls := fields.get("tool_calls"):
        message["tool_calls"] = [read_call(call) for call in expect(calls, list, f"'tool_calls' of turn {number}")]
    if "tool_call_id" in fields:
        message["tool_call_id"] = str(fields["tool_call_id"])
    return message


def _speaker(turn: dict[str, Any], number: int) -> str:
    return expect(first_of(turn, "role", "from"), str, f"'role' or 'from' of turn {number}").strip().lower()


def _content(value: Any, number: int) -> str:
    what = f"the content of turn {number}"
    if not isinstance(value, list):
        return expect(value, str, what)
    texts = []
    for item in value:
        part = {"text": item} if isinstance(item, str) else fields_of(item, f"a part of {what}")
        if not str(part.get("type", "text")).strip().lower().endswith("text"):
            raise Unusable("with an image or other media")
        texts.append(expect(part.get("text"), str, f"'text' in {what}"))
    return "\n".join(texts)
