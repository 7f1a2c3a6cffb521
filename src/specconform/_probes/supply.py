"""Hands each phase prompts that the server has not seen, and the same ones whichever tests are selected."""

import itertools
import math
from dataclasses import replace

from specconform._base.folders import Progress
from specconform._evidence.run import PromptSet
from specconform._matrix.matrix import REPETITIVE, Matrix
from specconform._matrix.schema import RANDOM, Workload
from specconform._prompts import Pool, Prompt, load_file, load_named, repetitive

_POOL_SIZE = 2000
_RANDOM_POOL_SIZE = 250
_FEWEST_REQUESTS = 4
_LOAD_STRIDE = 20_011
_PHASE_STRIDE = 100_000_007
# In mixed traffic every third prompt repeats itself, so that a method that only copies has something to draft.
_REPETITIVE_EVERY = 3
_CHARS_PER_TOKEN = 4
# A salt picks a check's prompts and is part of their ids, by which a run pairs with an approved one. Never change one.
# A new check that takes prompts of its own gets a number that is not used here.
_SALTS = {
    "identity": 0,
    "cold_start": 1,
    "acceptance": 2,
    "memory": 3,
    "speedup": 4,
    "drafting": 5,
    "stopping": 6,
    "streaming": 7,
    "logprobs": 8,
    "structured": 9,
    "sampling": 10,
    "state": 11,
    "soak": 12,
    RANDOM: 14,  # the pool of a random workload
}


class Supply:
    """Identity takes from the end of a pool and acceptance from its start; other phases take numbered copies."""

    def __init__(self, matrix: Matrix, progress: Progress) -> None:
        self._matrix = matrix
        self._progress = progress
        self._pools: dict[str, Pool] = {}
        widest = max(case.checks.identity.concurrency or 1 for case in matrix.cases.values())
        real = matrix.sizes.identity_alone + max(matrix.sizes.identity_batched, widest)
        real -= math.ceil(real / _REPETITIVE_EVERY)
        self._kept_for_identity = math.ceil(real / len(matrix.workloads))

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
            return PromptSet(
                label="generated word cycles", model_written=False, digest=f"seed {self._matrix.file.seed}"
            )
        pool = self.pool(name)
        return PromptSet(
            label=pool.label, model_written=pool.model_written, digest=pool.digest, random=self.workload(name).random
        )

    def pool(self, name: str) -> Pool:
        if name not in self._pools:
            self._pools[name] = self._load(name, self._matrix.workloads[name])
        return self._pools[name]

    def _load(self, name: str, workload: Workload) -> Pool:
        matrix = self._matrix
        longest = max(matrix.sizes.max_prompt_chars, 2 * _CHARS_PER_TOKEN * (workload.input_tokens or 0))
        seed, progress = matrix.file.seed, self._progress
        if workload.random:
            # Checks that need text get word cycles; the others replace them with random tokens.
            cycles = tuple(self._repetitive(RANDOM, index) for index in range(_RANDOM_POOL_SIZE))
            return Pool(cycles, "random tokens", model_written=False, usable=len(cycles), digest=f"seed {seed}")
        if workload.path:
            pool = load_file(
                matrix.local(workload.path), seed=seed, size=_POOL_SIZE, max_chars=longest, progress=progress
            )
        else:
            pool = load_named(
                workload.dataset or name, seed=seed, size=_POOL_SIZE, max_chars=longest, progress=progress
            )
        if name == "sharegpt" and pool.model_written:
            raise matrix.source.error(
                "bundled prompts may not go by this name; call the workload chat", "workloads", name
            )
        needed = self._kept_for_identity + _FEWEST_REQUESTS
        if len(pool.prompts) < needed:
            raise matrix.source.error(
                f"{pool.label} has {len(pool.prompts)} distinct prompts of up to {longest:,} characters, and the "
                f"{matrix.file.profile} profile needs {needed}",
                *("workloads", name),
            )
        return pool

    def for_identity(self, count: int) -> list[Prompt]:
        """Every workload in turn."""
        names, turns = list(self._matrix.workloads), itertools.count()
        prompts = []
        for index in range(count):
            if index % _REPETITIVE_EVERY == 0:
                prompts.append(self._repetitive("identity", index))
            else:
                depth, turn = divmod(next(turns), len(names))
                prompts.append(_named(names[turn], self.pool(names[turn]).prompts[-1 - depth]))
        return prompts

    def distinct(self, name: str) -> int:
        """How many different prompts `for_load` has to give."""
        return _PHASE_STRIDE if name == REPETITIVE else len(self.pool(name).prompts) - self._kept_for_identity

    def for_load(self, phase: str, name: str, concurrency: int, indices: range) -> list[Prompt]:
        """Acceptance gets the prompts as they are at concurrency 1, for as long as they last."""
        plain = self.distinct(name) if (phase, concurrency) == ("acceptance", 1) and name != REPETITIVE else 0
        first = (concurrency - 1) * _LOAD_STRIDE
        return [
            *(_named(name, self.pool(name).prompts[index]) for index in indices if index < plain),
            *self.numbered(phase, name, range(first + max(indices.start, plain), first + indices.stop)),
        ]

    def numbered(self, phase: str, name: str, indices: range, *, mixed: bool = False) -> list[Prompt]:
        """As many as are wanted. A number at the start of each keeps the prefix cache from serving it."""
        prompts = []
        for index in indices:
            if name == REPETITIVE or (mixed and index % _REPETITIVE_EVERY == 0):
                prompts.append(self._repetitive(phase, index))
            else:
                pool, salt = self.pool(name).prompts, _SALTS[phase]
                prompt = pool[(salt * _PHASE_STRIDE + index) % len(pool)]
                prompts.append(_named(name, _with_number(prompt, f"{salt}.{index}")))
        return prompts

    def _repetitive(self, phase: str, index: int) -> Prompt:
        return repetitive(_SALTS[phase] * _PHASE_STRIDE + index, seed=self._matrix.file.seed)


def _named(workload: str, prompt: Prompt) -> Prompt:
    return replace(prompt, id=f"{workload}/{prompt.id}")


def _with_number(prompt: Prompt, number: str) -> Prompt:
    prompt = replace(prompt, id=f"{prompt.id}#{number}")
    if prompt.text is not None:
        return replace(prompt, text=f"# {number}\n{prompt.text}")
    first, *rest = prompt.messages
    return replace(prompt, messages=(first | {"content": f"({number}) {first['content']}"}, *rest))
