"""A prompt, a pool of them, and the seeded sampling that leads from one to the other."""

import hashlib
import itertools
import json
from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

MAX_MEDIA_BYTES = 128 * 1024**2  # in a sample, which ends early rather than hold more


@dataclass(frozen=True)
class Prompt:
    id: str  # the row's own, else derived from the content; unique in a pool
    text: str | None = None  # raw text to continue, with no chat template ...
    messages: tuple[dict[str, Any], ...] = ()  # ... or OpenAI-style messages that end with the turn to answer
    tools: tuple[dict[str, Any], ...] = ()
    # The rest is used only where a workload asks for it, so it is no part of a prompt's id or rank.
    settings: dict[str, Any] = field(default_factory=dict)  # the row's own, as the OpenAI chat route names them
    max_tokens: int | None = None  # the row's own token limit
    later_turns: tuple[str, ...] = ()  # what the user says after each reply

    @property
    def has_media(self) -> bool:
        """Only a message with an image, or the like, keeps its content as a list of OpenAI-style parts."""
        return any(not isinstance(message["content"], str) for message in self.messages)


def text_in(message: dict[str, Any]) -> str:
    content = message["content"]
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content if "text" in part)


@dataclass(frozen=True)
class Pool:
    prompts: tuple[Prompt, ...]
    label: str  # what reports call it
    model_written: bool
    usable: int  # distinct prompts in the source that passed the filters
    digest: str  # of the prompts, their ids and their order
    left_out: str = ""  # how many rows, and why


def length_of(prompt: Prompt) -> int:
    """Characters that the model has to read, leaving out the chat template."""
    structured = [*prompt.tools, *(call for message in prompt.messages for call in message.get("tool_calls", ()))]
    texts = [prompt.text or "", *map(text_in, prompt.messages)]
    return sum(map(len, texts)) + sum(len(json.dumps(part, ensure_ascii=False)) for part in structured)


def digest_of(prompts: Iterable[Prompt]) -> str:
    digest = hashlib.sha256()
    for prompt in prompts:
        digest.update(json.dumps(prompt.id).encode() + _fingerprint(prompt))
    return digest.hexdigest()


def sample(prompts: Iterable[Prompt], *, seed: int, size: int) -> tuple[tuple[Prompt, ...], int]:
    """The `size` prompts with the lowest seeded hash, and the number of distinct prompts.

    A prompt's rank depends on nothing but its content, so the order of the rows does not matter, duplicates fall
    together, and a smaller sample is a prefix of a larger one.
    """
    salt = f"{seed}:".encode()
    kept: dict[bytes, Prompt] = {}
    cutoff: bytes | None = None
    media = 0
    seen = array("Q")  # 8 bytes a row, where a set would take ten times that
    for prompt in prompts:
        rank = hashlib.sha256(salt + _fingerprint(prompt)).digest()
        seen.append(int.from_bytes(rank[:8]))
        if cutoff is not None and rank > cutoff:
            continue
        twin = kept.get(rank)
        if twin is None or _precedence(prompt) < _precedence(twin):
            kept[rank] = prompt
        media += 0 if twin else _media_bytes(prompt)
        if len(kept) > 2 * size or media > 2 * MAX_MEDIA_BYTES:
            lowest = sorted(kept)[: len(_lowest(kept, size)) + 1]
            kept, cutoff = {key: kept[key] for key in lowest}, lowest[-1]
            media = sum(map(_media_bytes, kept.values()))
    return _with_unique_ids(_lowest(kept, size)), _count_distinct(seen)


def _lowest(kept: dict[bytes, Prompt], size: int) -> list[Prompt]:
    prompts = [kept[rank] for rank in sorted(kept)[:size]]
    totals = itertools.accumulate(map(_media_bytes, prompts))
    return [prompt for prompt, total in zip(prompts, totals, strict=True) if total <= MAX_MEDIA_BYTES]


def _media_bytes(prompt: Prompt) -> int:
    return len(json.dumps(prompt.messages)) if prompt.has_media else 0


def _precedence(prompt: Prompt) -> tuple[bool, str, str]:
    """Among rows with the same prompt, whatever their order."""
    return not prompt.id, prompt.id, repr((prompt.settings, prompt.max_tokens, prompt.later_turns))


def _fingerprint(prompt: Prompt) -> bytes:
    return hashlib.sha256(json.dumps([prompt.text, prompt.messages, prompt.tools]).encode()).digest()


def _with_unique_ids(prompts: Iterable[Prompt]) -> tuple[Prompt, ...]:
    named: dict[str, Prompt] = {}
    for prompt in prompts:
        tag = _fingerprint(prompt).hex()[:10]
        name = prompt.id or tag
        while name in named:
            name = f"{name}-{tag}"
        named[name] = replace(prompt, id=name)
    return tuple(named.values())


def _count_distinct(hashes: "array[int]") -> int:
    import numpy as np

    values = np.frombuffer(hashes, dtype=np.uint64)
    values.sort()  # in place, unlike np.unique
    return len(values) - int(np.count_nonzero(values[1:] == values[:-1]))
