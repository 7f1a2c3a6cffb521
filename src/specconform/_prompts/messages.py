"""The turns of a conversation, from OpenAI's, Anthropic's or ShareGPT's form into OpenAI's."""

from collections.abc import Iterator
from typing import Any

from specconform._base.errors import nearest
from specconform._prompts.fields import BadRow, Unusable, expect, fields_of, filled, first_of
from specconform._prompts.tools import read_call

Message = dict[str, Any]

_ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bing", "bard", "model"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "function"), "tool"),
}
_MEDIA = ("image_url", "input_audio", "audio_url", "video_url")
_MOST_LATER_TURNS = 63


def asked(value: Any, what: str) -> tuple[Message, ...]:
    return ({"role": "user", "content": filled(value, what)},)


def system_prompt(value: Any) -> tuple[Message, ...]:
    """Of a request that holds it beside its messages."""
    content = _content(value, "the system prompt") if isinstance(value, str | list) else ""
    return ({"role": "system", "content": content},) if isinstance(content, str) and content.strip() else ()


def opening(turns: list[Any], *, with_system: bool) -> tuple[tuple[Message, ...], tuple[str, ...]]:
    """A logged conversation's first human turn, and what the human says later."""
    system: tuple[Message, ...] = ()
    for number, turn in enumerate(turns, 1):
        fields = fields_of(turn, f"turn {number}")
        role, said = _ROLES.get(_speaker(fields, number)), first_of(fields, "value", "content", "text") or ""
        if role is None:  # scraped sets hold stray speakers; this one may or may not be the user
            raise Unusable("with a speaker who is neither human nor gpt")
        if role == "system" and with_system:
            system = system or system_prompt(said)
        if role == "user":
            content = _content(said, f"the content of turn {number}")
            first = asked(content, "") if isinstance(content, str) else ({"role": "user", "content": content},)
            return (*system, *first), later_turns(turns[number:])
    raise Unusable("without a user turn")


def later_turns(turns: list[Any]) -> tuple[str, ...]:
    """The user's texts. A row is usable without them, so one that is malformed is passed over."""
    texts: list[str] = []
    for turn in turns:
        if isinstance(turn, list):
            texts += later_turns(turn)
        elif isinstance(turn, dict):
            fields = {key.strip().lower(): value for key, value in turn.items() if value is not None}
            said = first_of(fields, "value", "content", "text")
            if _ROLES.get(str(first_of(fields, "role", "from")).strip().lower()) == "user":
                parts = said if isinstance(said, list) else [{"text": said}]
                found = (part.get("text") for part in parts if isinstance(part, dict))
                texts.append("\n".join(text for text in found if isinstance(text, str)))
        elif isinstance(turn, str):
            texts.append(turn)
    return tuple(text for text in texts if text.strip())[:_MOST_LATER_TURNS]


def chat(turns: list[Any], *, verbatim: bool) -> tuple[Message, ...]:
    """Up to the turn that is to be answered. With `verbatim`, earlier reasoning and speakers' names stay."""
    messages = [each for number, turn in enumerate(turns, 1) for each in _messages(turn, number, verbatim)]
    while messages and messages[-1]["role"] not in ("user", "tool"):
        messages.pop()
    if not any(message["role"] == "user" for message in messages):
        raise Unusable("without a user turn")
    if isinstance(messages[-1]["content"], str):
        filled(messages[-1]["content"], "")
    return tuple(messages)


def of_responses_input(items: list[Any]) -> list[Any]:
    """The Responses API has an item for each call and each result, where a chat has them in its messages."""
    turns: list[Any] = []
    for number, item in enumerate(items, 1):
        fields = {"role": "user", "content": item} if isinstance(item, str) else fields_of(item, f"turn {number}")
        match fields.get("type", "message"):
            case "message":
                turns.append(fields)
            case "function_call":
                if not turns or turns[-1].get("role") != "assistant":
                    turns.append({"role": "assistant"})
                call = fields | ({"id": fields["call_id"]} if "call_id" in fields else {})
                earlier = expect(turns[-1].get("tool_calls", []), list, "'tool_calls'")
                turns[-1]["tool_calls"] = [*earlier, call]
            case "function_call_output":
                turns.append(
                    {"role": "tool", "content": fields.get("output", ""), "tool_call_id": fields.get("call_id")}
                )
            case "reasoning":
                pass
            case _:
                raise Unusable("with an item that a chat cannot hold")
    return turns


def _messages(turn: Any, number: int, verbatim: bool) -> Iterator[Message]:
    fields, what = fields_of(turn, f"turn {number}"), f"the content of turn {number}"
    speaker = _speaker(fields, number)
    if speaker not in _ROLES:
        raise BadRow(f"turn {number} has the role {speaker[:40]!r}; {nearest(speaker[:40], set(_ROLES.values()))}")
    role, content = _ROLES[speaker], first_of(fields, "content", "value")
    calls = list(expect(fields.get("tool_calls") or [], list, f"'tool_calls' of turn {number}"))
    if isinstance(content, list):  # Anthropic's holds calls, results and reasoning too
        rest, results = [], 0
        for part in (_part(item, what) for item in content):
            if part["type"] == "tool_result":
                results += 1
                result = _content(part.get("content", ""), what)
                yield {"role": "tool", "content": result, "tool_call_id": str(part.get("tool_use_id", ""))}
            elif part["type"] == "tool_use":
                calls.append(part | {"arguments": part.get("input", {})})
            elif part["type"] in ("thinking", "redacted_thinking"):
                fields["reasoning_content"] = part.get("thinking")
            else:
                rest.append(part)
        if results and not rest:
            return
        content = rest
    message: Message = {
        "role": role,
        "content": _content("" if content is None and role == "assistant" else content, what),
    }
    if calls:
        message["tool_calls"] = [read_call(call) for call in calls]
    if "tool_call_id" in fields:
        message["tool_call_id"] = str(fields["tool_call_id"])
    extras = ("name", "reasoning_content", "reasoning") if verbatim else ()
    yield message | {key: fields[key] for key in extras if isinstance(fields.get(key), str)}


def _speaker(turn: dict[str, Any], number: int) -> str:
    return expect(first_of(turn, "role", "from"), str, f"'role' or 'from' of turn {number}").strip().lower()


def _part(item: Any, what: str) -> dict[str, Any]:
    part = {"text": item} if isinstance(item, str) else fields_of(item, f"a part of {what}")
    return part | {"type": str(part.get("type", "text")).strip().lower()}


def _content(value: Any, what: str) -> str | list[dict[str, Any]]:
    """A list only if it holds media."""
    if not isinstance(value, list):
        return expect(value, str, what)
    parts = [
        {"type": "text", "text": expect(part.get("text"), str, f"'text' in {what}")}
        if part["type"].endswith("text")
        else _media(part)
        for part in (_part(item, what) for item in value)
    ]
    return "\n".join(part["text"] for part in parts) if all("text" in part for part in parts) else parts


def _media(part: dict[str, Any]) -> dict[str, Any]:
    kind, source = part["type"], part.get(part["type"])
    if kind == "input_image":
        kind, source = "image_url", part.get("image_url")
    elif kind == "image" and isinstance(given := part.get("source"), dict):
        inline = given.get("data") and f"data:{given.get('media_type')};base64,{given['data']}"
        kind, source = "image_url", inline or given.get("url")
    source = {"url": source} if isinstance(source, str) else source
    source = (
        {key: item for key, item in sorted(source.items()) if isinstance(item, str)} if isinstance(source, dict) else {}
    )
    if kind not in _MEDIA or not (source.get("url") or source.get("data")):
        raise Unusable("with an image or a file that the chat route cannot be sent")
    return {"type": kind, kind: source}
