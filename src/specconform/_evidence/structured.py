"""Requests whose replies must follow a schema."""

from specconform._evidence.chat import Answer, Question
from specconform._evidence.traffic import Stored


class Document(Stored):
    question: Question
    command: str
    answer: Answer
    concurrency: int


class Documents(Stored):
    documents: tuple[Document, ...]
