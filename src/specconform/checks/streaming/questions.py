"""The requests of each topic. Each variant has one word more in front than the last, which moves all that follows."""

import base64
import struct
import zlib
from collections.abc import Sequence
from typing import Any

from specconform._evidence.chat import ChatRequest, Route
from specconform.checks._shared import copy_prompts
from specconform.checks.streaming import topics

# Characters of two, three and four bytes, which most vocabularies spread over several tokens.
MULTI_BYTE = ("café", "東京", "🙂", "naïve", "🚀", "Ωμέγα")
_CYCLE_TOKENS = 24
_ANSWER_TOKENS = 64
_OPENING_TOKENS = 16
_IMAGE_SIDE = 56  # two patches of the models that want the largest
_COLOURS = ((255, 0, 0), (0, 160, 0), (0, 0, 255), (255, 255, 0), (0, 0, 0), (255, 128, 0), (128, 0, 128))
_OPEN_QUESTIONS = (
    "What do you see?",
    "Name a colour, and say why you chose it.",
    "Describe this in one sentence.",
    "What does this remind you of?",
    "Write one line of a poem about this.",
    "Give this a title.",
    "What is missing here?",
    "Tell me what you are good at, and what you make of this.",
)


def completion(parts: list[str]) -> ChatRequest:
    body = {"prompt": copy_prompts.cycle(parts), "max_tokens": _CYCLE_TOKENS + len(parts)}
    return ChatRequest(topic="completions", body=body)


def chat(parts: list[str], route: Route | None = None) -> ChatRequest:
    body = {"messages": copy_prompts.conversation(" ".join(parts)), "max_tokens": _ANSWER_TOKENS + len(parts)}
    return ChatRequest(topic=topics.of_route(route), body=body, route=route)


def tool_calls(parts: list[str], calls: int, choice: str, route: Route | None = None) -> ChatRequest:
    notes = [{"text": " ".join(parts[:-3]), "tags": parts[-3:-2]}, {"text": parts[-2], "tags": parts[-1:]}]
    schema = copy_prompts.object_of(text={"type": "string"}, tags={"type": "array", "items": {"type": "string"}})
    options = {"tool_choice": choice, "max_tokens": calls * _ANSWER_TOKENS + len(parts)}
    body = copy_prompts.tool_request(schema, *notes[:calls]) | options
    return ChatRequest(topic=topics.of_route(route, tools=True), body=body, route=route)


def open_questions(adapter: str | None = None) -> list[ChatRequest]:
    """With no one right answer, so that an image or an adapter changes it."""
    return [
        ChatRequest(
            topic=topics.NO_INPUT,
            body={"messages": [{"role": "user", "content": text}], "max_tokens": _OPENING_TOKENS},
            adapter=adapter,
        )
        for text in _OPEN_QUESTIONS
    ]


def with_adapter(questions: Sequence[ChatRequest], name: str) -> list[ChatRequest]:
    return [each.model_copy(update={"topic": topics.of_adapter(name), "adapter": name}) for each in questions]


def with_image(questions: Sequence[ChatRequest]) -> list[ChatRequest]:
    def shown(body: dict[str, Any], number: int) -> dict[str, Any]:
        first, *rest = body["messages"]
        url = f"data:image/png;base64,{base64.b64encode(_png(_COLOURS[number % len(_COLOURS)])).decode()}"
        content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": first["content"]}]
        return body | {"messages": [first | {"content": content}, *rest]}

    numbered = enumerate(questions)
    return [each.model_copy(update={"topic": topics.IMAGE, "body": shown(each.body, n)}) for n, each in numbered]


def _png(colour: tuple[int, int, int]) -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", _IMAGE_SIDE, _IMAGE_SIDE, 8, 2, 0, 0, 0)  # 8-bit RGB
    pixels = zlib.compress((b"\0" + bytes(colour) * _IMAGE_SIDE) * _IMAGE_SIDE)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")
