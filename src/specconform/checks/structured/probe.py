"""Asks for a document that stands in the prompt, under schemas that forbid a part of it.

So the drafts are right up to some point and forbidden from there, and the point moves from request to request.
"""

import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

from specconform._evidence.chat import ChatReply, ChatRequest
from specconform._probing.chat import Chat, chatting
from specconform._probing.job import Job
from specconform._probing.session import Session
from specconform.checks._shared import copy_prompts
from specconform.checks.structured.evidence import Document, Documents
from specconform.checks.structured.judge import FEWEST_UNFINISHED, by_topic, is_sound
from specconform.checks.structured.settings import PROMPT_SALT, SCHEMAS

_WORDS = 5
_ANSWER_TOKENS = 96
_UNCONSTRAINED_TOKENS = 16
_SAMPLED_EVERY = 4
_BATCH = 4


def record(session: Session, job: Job) -> Iterator[Documents]:
    documents: list[Document] = []
    if session.chat:
        words = copy_prompts.words(job, PROMPT_SALT, _WORDS)
        note = {"words": words, "extra": words[0], "done": True}
        schemas = list(itertools.islice(itertools.cycle(_schemas(words)), job.sizes.of(SCHEMAS)))
        with chatting(session) as chat:
            for make in _reply, _tool_call:
                questions = [_varied(make(schema, note), number, job) for number, schema in enumerate(schemas)]
                questions, first = chat.first_of_topic(questions, job)
                documents.append(_document(chat, questions[0], first, 1))
                # If that is a fault, one is enough; if the server cannot do it, the rest would be wasted.
                if not first.error and (first.tool_calls or make is _reply):
                    documents += _write(chat, questions, done=1)
                elif first.finish == "length":
                    documents += _write(chat, questions[:FEWEST_UNFINISHED], done=1)
    yield Documents(documents=tuple(documents))


def repeat(session: Session, earlier: Sequence[tuple[Job, Documents]]) -> Iterator[Documents]:
    """Only the topics in which a reply was not sound: the others need no excuse."""
    suspect: dict[str, dict[str, ChatRequest]] = {}
    for _, written in earlier:
        for topic, documents in by_topic(written.documents).items():
            if not all(map(is_sound, documents)):
                questions = {each.question.model_dump_json(): each.question for each in documents}
                suspect[topic] = suspect.get(topic, {}) | questions
    with chatting(session) as chat:
        repeated = [each for questions in suspect.values() for each in _write(chat, list(questions.values()))]
    yield Documents(documents=tuple(repeated))


def _write(chat: Chat, questions: list[ChatRequest], done: int = 0) -> Iterator[Document]:
    """Half of them alone, and half in batches beside a request without a schema, whose rows must not get theirs."""
    half = (len(questions) + 1) // 2
    for question in questions[done:half]:
        yield _document(chat, question, chat.ask(question), 1)
    for start in range(half, len(questions), _BATCH):
        batch = questions[start : start + _BATCH]
        body = {"messages": batch[0].body["messages"][:1], "max_tokens": _UNCONSTRAINED_TOKENS}
        first, _, *rest = chat.ask_together([batch[0], ChatRequest(topic="plain", body=body), *batch[1:]])
        for question, answer in zip(batch, [first, *rest], strict=True):
            yield _document(chat, question, answer, len(batch) + 1)


def _document(chat: Chat, question: ChatRequest, answer: ChatReply, concurrency: int) -> Document:
    return Document(question=question, command=chat.command(question), answer=answer, concurrency=concurrency)


def _schemas(words: list[str]) -> Iterator[dict[str, Any]]:
    """Each allows only short documents, so that even a weak model comes to an end."""

    def schema(allowed: list[str], length: int, **extra: dict[str, Any]) -> dict[str, Any]:
        items = {"type": "string", "enum": allowed}
        listed = {"type": "array", "items": items, "minItems": length, "maxItems": length}
        return copy_prompts.object_of(words=listed, **extra, done={"type": "boolean"})

    for place in range(len(words)):
        yield schema(words, place + 1)  # a list that is too long, or a key too many
        yield schema([word for word in words if word != words[place]], place + 1)
        if place == 0:
            yield schema(words, len(words), extra={"type": "string", "enum": words})  # only what follows the end
    yield schema(words, len(words) + 1)


def _reply(schema: dict[str, Any], note: dict[str, Any]) -> ChatRequest:
    messages = copy_prompts.conversation(f"{json.dumps(note)} That is all.", question="Give the note as JSON.")
    shape = {"type": "json_schema", "json_schema": {"name": "note", "schema": schema, "strict": True}}
    return ChatRequest(topic="JSON schemas", body={"messages": messages, "response_format": shape})


def _tool_call(schema: dict[str, Any], note: dict[str, Any]) -> ChatRequest:
    choice = {"tool_choice": "required", "parallel_tool_calls": False}
    return ChatRequest(topic="tool calls", body=copy_prompts.tool_request(schema, note) | choice)


def _varied(question: ChatRequest, number: int, job: Job) -> ChatRequest:
    """Sampled drafts are verified by other code than greedy ones."""
    sampled = {"temperature": 0.7, "seed": job.sampler.seed + number} if (number + 1) % _SAMPLED_EVERY == 0 else {}
    return ChatRequest(topic=question.topic, body=question.body | sampled | {"max_tokens": _ANSWER_TOKENS})
