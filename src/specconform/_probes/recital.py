"""Prompts whose answer stands in the prompt already: a weak model gives it, and any method can draft it."""

import itertools
from typing import Any

from specconform._matrix.matrix import REPETITIVE
from specconform._probes.probe import Job

QUESTION = "Say it again."
MOST_WORDS = 100


def words(job: Job, phase: str, count: int) -> list[str]:
    """Distinct, and each one token in most vocabularies."""
    found: dict[str, None] = {}
    indices = itertools.count()
    while len(found) < min(count, MOST_WORDS):
        index = next(indices)
        (cycle,) = job.supply.numbered(phase, REPETITIVE, range(index, index + 1))
        found |= dict.fromkeys((cycle.text or "").split())
    return list(found)[: min(count, MOST_WORDS)]


def conversation(answer: str, times: int = 1, question: str = QUESTION) -> list[dict[str, Any]]:
    """The question has been answered so many times, and is asked once more."""
    asked = {"role": "user", "content": question}
    return [*[asked, {"role": "assistant", "content": answer}] * times, asked]


def cycle(parts: list[str]) -> str:
    """The same for a model without a chat template."""
    return " ".join(parts * 3 + parts[:1])
