"""Requests whose replies must follow a schema."""

from specconform._evidence.chat import ChatReply, ChatRequest
from specconform._evidence.traffic import Stored


class Document(Stored):
    question: ChatRequest
    command: str
    answer: ChatReply
    concurrency: int


class Documents(Stored):
    documents: tuple[Document, ...]
