"""The same requests, whole and streamed."""

from specconform._evidence.chat import Answer, Question
from specconform._evidence.traffic import Stored


class Comparison(Stored):
    """More than one round only if the first two replies differ."""

    question: Question
    command: str
    whole: tuple[Answer, ...]
    streamed: tuple[Answer, ...]


class Comparisons(Stored):
    comparisons: tuple[Comparison, ...]
    left_out: tuple[str, ...] = ()
