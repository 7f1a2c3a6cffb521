"""Gives each check prompts that the server has not seen, and the same ones whichever tests are selected."""

import hashlib
import itertools
import json
import math
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

from specconform._base.folders import Progress
from specconform._evidence.run import PromptSet
from specconform._matrix.checks import installed_checks
from specconform._matrix.matrix import REPETITIVE, Matrix
from specconform._matrix.profiles import MAX_PROMPT_CHARS
from specconform._matrix.request import NOT_SETTINGS, problem_with
from specconform._matrix.schema import Workload
from specconform._prompts import Pool, Prompt, Reading, load_file, load_named, repetitive, text_in

_POOL_SIZE = 2000
_RANDOM_POOL_SIZE = 250
_FEWEST_REQUESTS = 4
_LOAD_STRIDE = 20_011
_PHASE_STRIDE = 100_000_007
# In mixed traffic every third prompt repeats itself, so that a method that only copies has something to draft.
_REPETITIVE_EVERY = 3
_CHARS_PER_TOKEN = 4
_MOST_CHARS_PER_TOKEN = 6  # so that no prompt within max_prompt_tokens is left out; a longer one is cut
_POOL_CHARS = 10**8  # a pool of long prompts is smaller, so that it fits in memory
_SMALLEST_POOL = 500
_RANDOM_POOL_SALT = 14
# These only label a request.
_LABELS = ("user", "metadata", "store", "service_tier", "safety_identifier", "prompt_cache_key")


class PromptSampler:
    """One check takes the start of each pool and one its reserved end. The others take numbered copies.

    A check's salt picks its prompts and is part of their ids, by which a run pairs with an approved one.
    """

    def __init__(self, matrix: Matrix, progress: Progress) -> None:
        self._matrix = matrix
        self._progress = progress
        self._pools: dict[str, Pool] = {}
        self._texts: dict[str, tuple[Prompt, ...]] = {}  # the prompts that token ids can stand for
        self._unreserved: dict[str, tuple[Prompt, ...]] = {}
        self._shared_systems: dict[str, set[str]] = {}
        reserved = max(check.reserved_prompts(matrix) for check in installed_checks().values())
        self._reserved = math.ceil((reserved - math.ceil(reserved / _REPETITIVE_EVERY)) / len(matrix.workloads))

    @property
    def seed(self) -> int:
        return self._matrix.file.seed

    @property
    def names(self) -> list[str]:
        return list(self._matrix.workloads)

    @property
    def first_workload(self) -> str:
        return next(iter(self._matrix.workloads))

    def workload(self, name: str) -> Workload:
        return Workload() if name == REPETITIVE else self._matrix.workloads[name]

    def describe(self, name: str) -> PromptSet:
        if name == REPETITIVE:
            return PromptSet(label="generated word cycles", model_written=False, digest=f"seed {self.seed}")
        pool, workload = self.pool(name), self.workload(name)
        digest = pool.digest
        if workload.row_settings or workload.turns > 1:
            rest = [digest, *((row.settings, row.max_tokens, row.later_turns) for row in pool.prompts)]
            digest = hashlib.sha256(json.dumps(rest).encode()).hexdigest()
        return PromptSet(
            label=pool.label,
            model_written=pool.model_written,
            digest=digest,
            random=workload.random,
            left_out=pool.left_out if workload.path else "",
        )

    def pool(self, name: str) -> Pool:
        if name not in self._pools:
            workload = self._matrix.workloads[name]
            self._pools[name] = pool = self._load(name, workload)
            self._divide(name, pool.prompts)
            if workload.row_settings or workload.turns > 1:
                systems = Counter(_system_of(prompt) for prompt in pool.prompts)
                self._shared_systems[name] = {text for text, rows in systems.items() if text and rows > 1}
        return self._pools[name]

    def _divide(self, name: str, prompts: tuple[Prompt, ...]) -> None:
        texts = tuple(prompt for prompt in prompts if not prompt.has_media)
        if len(texts) < self._reserved + _FEWEST_REQUESTS:
            texts = tuple(map(without_media, prompts))
        reserved = {prompt.id for prompt in texts[len(texts) - self._reserved :]}
        self._texts[name], self._unreserved[name] = texts, tuple(each for each in prompts if each.id not in reserved)

    def _rows(self, name: str, *, media: bool = False) -> tuple[Prompt, ...]:
        pool = self.pool(name)
        return pool.prompts if media else self._texts[name]

    def _load(self, name: str, workload: Workload) -> Pool:
        matrix = self._matrix
        longest = max(matrix.sizes.of(MAX_PROMPT_CHARS), 2 * _CHARS_PER_TOKEN * (workload.input_tokens or 0))
        seed, progress, size = matrix.file.seed, self._progress, _POOL_SIZE
        if workload.max_prompt_tokens:
            longest = _MOST_CHARS_PER_TOKEN * workload.max_prompt_tokens
            size = min(size, max(_SMALLEST_POOL, _POOL_CHARS // longest))
        if workload.random:
            # Checks that need text get word cycles; the others replace them with random tokens.
            cycles = tuple(self._repetitive(_RANDOM_POOL_SALT, index) for index in range(_RANDOM_POOL_SIZE))
            return Pool(cycles, "random tokens", model_written=False, usable=len(cycles), digest=f"seed {seed}")
        path, dataset = workload.path, workload.dataset or name
        load = partial(load_file, matrix.local(path)) if path else partial(load_named, dataset)
        reading = Reading(workload.column, conversations=workload.turns > 1, verbatim=workload.row_settings)
        pool = load(seed=seed, size=size, max_chars=longest, progress=progress, reading=reading)
        if name == "sharegpt" and pool.model_written:
            cause = "bundled prompts may not go by this name; call the workload chat"
            raise matrix.source.error(cause, "workloads", name)
        needed = self._reserved + _FEWEST_REQUESTS
        if len(pool.prompts) < needed:
            cause = f"{pool.label} has {len(pool.prompts)} distinct prompts of up to {longest:,} characters, and the "
            cause += f"{matrix.file.profile} profile needs {needed}" + (pool.left_out and f"; {pool.left_out}")
            raise matrix.source.error(cause, "workloads", name)
        for row in pool.prompts if workload.row_settings else ():
            for key, value in settings_of(row).items():
                if problem := problem_with(key, value):
                    cause = f"in {pool.label}, {key} of the row {row.id} {problem}"
                    raise matrix.source.error(cause, "workloads", name, "row_settings")
        return pool

    def reserved(self, salt: int, count: int) -> list[Prompt]:
        """Prompts from the reserved end of each workload's pool in turn, mixed with word cycles."""
        names, turns = list(self._matrix.workloads), itertools.count()
        prompts = []
        for index in range(count):
            if index % _REPETITIVE_EVERY == 0:
                prompts.append(self._repetitive(salt, index))
            else:
                depth, turn = divmod(next(turns), len(names))
                prompts.append(_named(names[turn], self._rows(names[turn])[-1 - depth]))
        return prompts

    def distinct(self, name: str) -> int:
        """How many different prompts `for_load` has to give."""
        return _PHASE_STRIDE if name == REPETITIVE else len(self.pool(name).prompts) - self._reserved

    def for_load(self, salt: int, name: str, concurrency: int, indices: range, *, as_is: bool = False) -> list[Prompt]:
        """With any images, so for `workloads.requests`. With `as_is`, they get no number while they last."""
        unnumbered = self.distinct(name) if as_is and name != REPETITIVE else 0
        first = (concurrency - 1) * _LOAD_STRIDE
        return [
            *(_named(name, self._unreserved[name][index]) for index in indices if index < unnumbered),
            *self.numbered(salt, name, range(first + max(indices.start, unnumbered), first + indices.stop), media=True),
        ]

    def numbered(
        self, salt: int, name: str, indices: range, *, mixed: bool = False, media: bool = False
    ) -> list[Prompt]:
        """As many as are wanted. A number at the start of each keeps the prefix cache from serving it."""
        prompts = []
        for index in indices:
            if name == REPETITIVE or (mixed and index % _REPETITIVE_EVERY == 0):
                prompts.append(self._repetitive(salt, index))
            else:
                pool = self._rows(name, media=media)
                prompt = pool[(salt * _PHASE_STRIDE + index) % len(pool)]
                # A system prompt that rows share is in the cache in production too.
                place = int(media and _system_of(prompt) in self._shared_systems.get(name, ()))
                prompts.append(_named(name, _with_number(prompt, f"{salt}.{index}", place)))
        return prompts

    def _repetitive(self, salt: int, index: int) -> Prompt:
        return repetitive(salt * _PHASE_STRIDE + index, seed=self._matrix.file.seed)


def _named(workload: str, prompt: Prompt) -> Prompt:
    return replace(prompt, id=f"{workload}/{prompt.id}")


def _with_number(prompt: Prompt, number: str, place: int) -> Prompt:
    prompt = replace(prompt, id=f"{prompt.id}#{number}")
    if prompt.text is not None:
        return replace(prompt, text=f"# {number}\n{prompt.text}")
    messages, content = list(prompt.messages), prompt.messages[place]["content"]
    content = (
        f"({number}) {content}" if isinstance(content, str) else [{"type": "text", "text": f"({number}) "}, *content]
    )
    messages[place] = messages[place] | {"content": content}
    return replace(prompt, messages=tuple(messages))


def _system_of(prompt: Prompt) -> str:
    return text_in(prompt.messages[0]) if prompt.messages and prompt.messages[0]["role"] == "system" else ""


def without_media(prompt: Prompt) -> Prompt:
    if not prompt.has_media:
        return prompt
    return replace(prompt, messages=tuple(message | {"content": text_in(message)} for message in prompt.messages))


def settings_of(row: Prompt) -> dict[str, Any]:
    """Those of its own that can be sent, with its token limit."""
    settings = {key: value for key, value in row.settings.items() if key not in (*NOT_SETTINGS, *_LABELS)}
    return settings | ({"max_tokens": row.max_tokens} if row.max_tokens else {})
