"""The chats that both arms get on the route that users call. Each arm applies its own template and parsers."""

import random
from collections.abc import Iterator
from typing import Any

from specconform._evidence.chat import ChatRequest
from specconform._probing.job import Job
from specconform._probing.session import Session
from specconform.checks.identity import settings

_THINGS = ("bridge", "kettle", "bicycle", "harbour", "violin", "glacier", "compass", "lantern", "meadow", "ladder")
_TASKS = (
    "Explain the word {}, and how it differs from the word {}.",
    "Write the words {0}, {1}, {0}, {1} on ten numbered lines.",
    "Write a Python function that counts the words {} and {} in a text.",
    "One {} costs 12 coins and one {} costs 7. What do three of each cost?",
)


def questions(session: Session, job: Job, *, with_system: bool) -> Iterator[ChatRequest]:
    """Single turns, system messages and conversations. A thinking model answers every other one at once."""
    rng = random.Random(f"{job.sampler.seed} chats")
    limit = min(job.sizes.of(settings.CHAT_TOKENS), session.settings.context // 2)
    for index in range(job.sizes.of(settings.CHATS) if session.chat else 0):
        first, second = rng.sample(_THINGS, 2)
        messages = [{"role": "user", "content": _TASKS[index % len(_TASKS)].format(first, second)}]
        if index % 3 == 1 and with_system:
            messages.insert(0, {"role": "system", "content": f"You keep a shop, and you sell a {second}. Be exact."})
        elif index % 3 == 2:
            answer = f"I have noted the {second}. What would you like to know?"
            messages[:0] = {"role": "user", "content": f"I own a {second}."}, {"role": "assistant", "content": answer}
        body: dict[str, Any] = {"messages": messages, "max_tokens": limit}
        if index % 2 and session.thinking.off:
            body["chat_template_kwargs"] = dict(session.thinking.off)
        yield ChatRequest(topic=f"chat-{index}", body=body)
