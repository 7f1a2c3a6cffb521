"""Asks for a document that stands in the prompt, under schemas that forbid a part of it.

So the drafts are right up to some point and forbidden from there, and the point moves from request to request.
"""

import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

from specconform._evidence.chat import ChatReply, ChatRequest
from specconform._matrix.profiles import BATCH_CONCURRENCY
from specconform._probing.chat import Chat, chatting
from specconform._probing.job import Job
from specconform._probing.session import Session
from specconform.checks._shared import copy_prompts
from specconform.checks._shared.topics import Topics
from specconform.checks.structured.evidence import Document, Documents
from specconform.checks.structured.judge import FEWEST_UNFINISHED, by_topic, is_in_doubt
from specconform.checks.structured.settings import PROMPT_SALT, SCHEMAS, THINKING_CALLS, THINKING_REPLIES

_WORDS = 5
_ANSWER_TOKENS = 96
_UNCONSTRAINED_TOKENS = 16
_SAMPLED_EVERY = 4
_PLAIN_EVERY = 4
_PLAIN = "plain"


def record(session: Session, job: Job) -> Iterator[Documents]:
    documents: list[Document] = []
    if session.chat:
        words = copy_prompts.words(job, PROMPT_SALT, _WORDS)
        note = {"words": words, "extra": words[0], "done": True}
        schemas = list(itertools.islice(itertools.cycle(_schemas(words)), job.sizes.of(SCHEMAS)))
        alone: list[ChatRequest] = []
        together: list[ChatRequest] = []
        with chatting(session) as chat:
            topics = Topics(chat, session, job)
            for make, thinking in (_reply, THINKING_REPLIES), (_tool_call, THINKING_CALLS):
                topic = topics.start([_varied(make(schema, note), n, job) for n, schema in enumerate(schemas)])
                documents.append(_document(chat, topic.questions[0], topic.first, 1))
                # If that is a fault, one is enough; if the server cannot do it, the rest would be wasted.
                if not topic.first.error and (topic.first.tool_calls or make is _reply):
                    few = 1 if topic.always_thinks else _alone_of(topic.questions)
                    alone += topic.questions[1:few]
                    together += [
                        *topic.questions[few:],
                        *map(_after_thinking, topic.thinking[: job.sizes.of(thinking)]),
                    ]
                elif topic.first.finish == "length":
                    together += topic.questions[1:FEWEST_UNFINISHED]
            documents += _write(chat, job, alone, together)
    yield Documents(documents=tuple(documents))


def repeat(session: Session, earlier: Sequence[tuple[Job, Documents]]) -> Iterator[Documents]:
    """Only the topics that are in doubt: the others need no excuse."""
    doubted = [each for _, written in earlier for each in by_topic(written.documents).values() if is_in_doubt(each)]
    documents = {each.question.key: each for topic in doubted for each in topic}.values()
    alone = [each.question for each in documents if each.concurrency == 1]
    together = [each.question for each in documents if each.concurrency > 1]
    with chatting(session) as chat:
        yield Documents(documents=tuple(_write(chat, earlier[0][0], alone, together)))


def _alone_of(questions: Sequence[ChatRequest]) -> int:
    """Up to the first sampled one, and at most half."""
    return min(_SAMPLED_EVERY, (len(questions) + 1) // 2)


def _write(chat: Chat, job: Job, alone: Sequence[ChatRequest], together: Sequence[ChatRequest]) -> Iterator[Document]:
    """The batch has requests without a schema too, whose rows must not get their neighbours'."""
    for question in alone:
        yield _document(chat, question, chat.ask(question), 1)
    batch = []
    for number, question in enumerate(sorted(together, key=lambda each: -each.body["max_tokens"])):
        body = {"messages": question.body["messages"][:1], "max_tokens": _UNCONSTRAINED_TOKENS}
        batch += [question] if number % _PLAIN_EVERY else [question, ChatRequest(topic=_PLAIN, body=body)]
    width = min(job.sizes.of(BATCH_CONCURRENCY), len(batch))
    for question, answer in zip(batch, chat.ask_together(batch, concurrency=width), strict=True):
        if question.topic != _PLAIN:
            yield _document(chat, question, answer, width)


def _document(chat: Chat, question: ChatRequest, answer: ChatReply, concurrency: int) -> Document:
    return Document(question=question, command=chat.command(question), answer=answer, concurrency=concurrency)


def _after_thinking(question: ChatRequest) -> ChatRequest:
    return question.model_copy(update={"topic": f"{question.topic} after thinking"})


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
    body: dict[str, Any] = copy_prompts.tool_request(schema, note) | choice
    body["tools"][0]["function"]["strict"] = True  # or SGLang holds the arguments to no schema
    return ChatRequest(topic="tool calls", body=body)


def _varied(question: ChatRequest, number: int, job: Job) -> ChatRequest:
    """Sampled drafts are verified by other code than greedy ones."""
    sampled = {"temperature": 0.7, "seed": job.sampler.seed + number} if (number + 1) % _SAMPLED_EVERY == 0 else {}
    return ChatRequest(topic=question.topic, body=question.body | sampled | {"max_tokens": _ANSWER_TOKENS})
