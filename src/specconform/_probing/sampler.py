"""Gives each check prompts that the server has not seen, and the same ones whichever tests are selected."""

import itertools
import math
from dataclasses import replace
from functools import partial

from specconform._base.folders import Progress
from specconform._evidence.run import PromptSet
from specconform._matrix.checks import installed_checks
from specconform._matrix.matrix import REPETITIVE, Matrix
from specconform._matrix.profiles import MAX_PROMPT_CHARS
from specconform._matrix.schema import Workload
from specconform._prompts import Pool, Prompt, load_file, load_named, repetitive

_POOL_SIZE = 2000
_RANDOM_POOL_SIZE = 250
_FEWEST_REQUESTS = 4
_LOAD_STRIDE = 20_011
_PHASE_STRIDE = 100_000_007
# In mixed traffic every third prompt repeats itself, so that a method that only copies has something to draft.
_REPETITIVE_EVERY = 3
_CHARS_PER_TOKEN = 4
_RANDOM_POOL_SALT = 14


class PromptSampler:
    """One check takes the start of each pool and one its reserved end. The others take numbered copies.

    A check's salt picks its prompts and is part of their ids, by which a run pairs with an approved one.
    """

    def __init__(self, matrix: Matrix, progress: Progress) -> None:
        self._matrix = matrix
        self._progress = progress
        self._pools: dict[str, Pool] = {}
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
        pool, random = self.pool(name), self.workload(name).random
        return PromptSet(label=pool.label, model_written=pool.model_written, digest=pool.digest, random=random)

    def pool(self, name: str) -> Pool:
        if name not in self._pools:
            self._pools[name] = self._load(name, self._matrix.workloads[name])
        return self._pools[name]

    def _load(self, name: str, workload: Workload) -> Pool:
        matrix = self._matrix
        longest = max(matrix.sizes.of(MAX_PROMPT_CHARS), 2 * _CHARS_PER_TOKEN * (workload.input_tokens or 0))
        seed, progress = matrix.file.seed, self._progress
        if workload.random:
            # Checks that need text get word cycles; the others replace them with random tokens.
            cycles = tuple(self._repetitive(_RANDOM_POOL_SALT, index) for index in range(_RANDOM_POOL_SIZE))
            return Pool(cycles, "random tokens", model_written=False, usable=len(cycles), digest=f"seed {seed}")
        path, dataset = workload.path, workload.dataset or name
        load = partial(load_file, matrix.local(path)) if path else partial(load_named, dataset)
        pool = load(seed=seed, size=_POOL_SIZE, max_chars=longest, progress=progress)
        if name == "sharegpt" and pool.model_written:
            cause = "bundled prompts may not go by this name; call the workload chat"
            raise matrix.source.error(cause, "workloads", name)
        needed = self._reserved + _FEWEST_REQUESTS
        if len(pool.prompts) < needed:
            cause = f"{pool.label} has {len(pool.prompts)} distinct prompts of up to {longest:,} characters, and the "
            raise matrix.source.error(f"{cause}{matrix.file.profile} profile needs {needed}", "workloads", name)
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
                prompts.append(_named(names[turn], self.pool(names[turn]).prompts[-1 - depth]))
        return prompts

    def distinct(self, name: str) -> int:
        """How many different prompts `for_load` has to give."""
        return _PHASE_STRIDE if name == REPETITIVE else len(self.pool(name).prompts) - self._reserved

    def for_load(self, salt: int, name: str, concurrency: int, indices: range, *, as_is: bool = False) -> list[Prompt]:
        """With `as_is`, the prompts get no number for as long as they last."""
        unnumbered = self.distinct(name) if as_is and name != REPETITIVE else 0
        first = (concurrency - 1) * _LOAD_STRIDE
        return [
            *(_named(name, self.pool(name).prompts[index]) for index in indices if index < unnumbered),
            *self.numbered(salt, name, range(first + max(indices.start, unnumbered), first + indices.stop)),
        ]

    def numbered(self, salt: int, name: str, indices: range, *, mixed: bool = False) -> list[Prompt]:
        """As many as are wanted. A number at the start of each keeps the prefix cache from serving it."""
        prompts = []
        for index in indices:
            if name == REPETITIVE or (mixed and index % _REPETITIVE_EVERY == 0):
                prompts.append(self._repetitive(salt, index))
            else:
                pool = self.pool(name).prompts
                prompt = pool[(salt * _PHASE_STRIDE + index) % len(pool)]
                prompts.append(_named(name, _with_number(prompt, f"{salt}.{index}")))
        return prompts

    def _repetitive(self, salt: int, index: int) -> Prompt:
        return repetitive(salt * _PHASE_STRIDE + index, seed=self._matrix.file.seed)


def _named(workload: str, prompt: Prompt) -> Prompt:
    return replace(prompt, id=f"{workload}/{prompt.id}")


def _with_number(prompt: Prompt, number: str) -> Prompt:
    prompt = replace(prompt, id=f"{prompt.id}#{number}")
    if prompt.text is not None:
        return replace(prompt, text=f"# {number}\n{prompt.text}")
    first, *rest = prompt.messages
    return replace(prompt, messages=(first | {"content": f"({number}) {first['content']}"}, *rest))
