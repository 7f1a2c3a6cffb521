"""Prompts whose answer stands in the prompt already: a weak model gives it, and any method can draft it."""

import itertools
import json
from dataclasses import replace
from typing import Any

from specconform._matrix.matrix import REPETITIVE
from specconform._probing import encoding
from specconform._probing.job import Job
from specconform._probing.session import Session
from specconform.engines.client import CompletionRequest

_QUESTION = "Say it again."
_MOST_WORDS = 100
_TWO_TURNS = 21
TOOL = "save_note"


def words(job: Job, salt: int, count: int) -> list[str]:
    """Distinct words, each of which is one token in most vocabularies."""
    found: dict[str, None] = {}
    indices = itertools.count()
    while len(found) < min(count, _MOST_WORDS):
        index = next(indices)
        (cycle,) = job.sampler.numbered(salt, REPETITIVE, range(index, index + 1))
        found |= dict.fromkeys((cycle.text or "").split())
    return list(found)[: min(count, _MOST_WORDS)]


def conversation(answer: str, times: int = 1, question: str = _QUESTION) -> list[dict[str, Any]]:
    """The question has been answered so many times, and is asked once more."""
    asked = {"role": "user", "content": question}
    return [*[asked, {"role": "assistant", "content": answer}] * times, asked]


def cycle(parts: list[str]) -> str:
    """A text that repeats these words, for a model without a chat template."""
    return " ".join(parts * 3 + parts[:1])


def tool_request(schema: dict[str, Any], *notes: dict[str, Any]) -> dict[str, Any]:
    """A chat in which the tool has been called for these notes once, and is wanted again."""
    arguments = [json.dumps(note, ensure_ascii=False) for note in notes]
    asked = {"role": "user", "content": f"Call {TOOL} with {', and then with '.join(arguments)}"}
    # Some templates insist on ids of nine letters and digits.
    calls = {f"call0000{number}": text for number, text in enumerate(arguments)}
    functions = {name: {"name": TOOL, "arguments": text} for name, text in calls.items()}
    made = [{"id": name, "type": "function", "function": function} for name, function in functions.items()]
    messages = [
        asked,
        {"role": "assistant", "content": "", "tool_calls": made},
        *({"role": "tool", "tool_call_id": name, "content": "The note was lost."} for name in calls),
        {"role": "assistant", "content": "That failed."},
        asked,
    ]
    tool = {"name": TOOL, "description": "Saves a note.", "parameters": schema}
    return {"messages": messages, "tools": [{"type": "function", "function": tool}]}


def object_of(**properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def unsure_cycles(session: Session, job: Job, salt: int, count: int, max_tokens: int) -> list[CompletionRequest]:
    """Two turns of a cycle and a little more: enough for prompt lookup, and too few to make a model sure."""
    cycles = encoding.requests(session, job.sampler.numbered(salt, REPETITIVE, range(count)), max_tokens)
    return [replace(cycle, prompt=cycle.prompt[:_TWO_TURNS]) for cycle in cycles]
