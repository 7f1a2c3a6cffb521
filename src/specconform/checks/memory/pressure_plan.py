"""The sizes of the loads that put a server under pressure: long prompts, and more tokens than its KV cache holds."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from specconform.checks.memory.evidence import LoadKind
from specconform.engines.internals import Layout

SHORT_PROMPT = 72
_USUAL_CHUNK = 2048
# The replies of a full cache grow by this many prompts' worth, so that the room which admission leaves runs out.
_GROWTH = 4
_MOST_GROWTH, _MOST_HEAD_START = 1024, 2048  # tokens of one reply
_SHARING = 4  # requests, on an engine that fails them all
_PREEMPTION = "preemption"


class Size(NamedTuple):
    prompt: int
    reply: int
    cycle: int | None = 0  # which word cycle the prompt ends in; None for a prompt of the workload


@dataclass(frozen=True)
class Planned:
    kind: LoadKind
    sizes: tuple[Size, ...]
    concurrency: int


@dataclass(frozen=True)
class Planner:
    """Yields each load, or what is left out as "what (why)"."""

    layout: Layout
    room: int  # for a prompt and its reply
    width: int  # the most requests to send at once
    k: int
    block: int  # of the KV cache
    reply: int  # tokens of a reply that only has to show its drafts
    growth: int  # the fewest tokens by which a reply grows in a full cache
    longest: int
    most_tokens: int

    def loads(self) -> Iterator[Planned | str]:
        yield from self._chunk_edges()
        yield from self._in_company()
        yield from (full := list(self._full_cache()))
        if SHORT_PROMPT + self.reply <= self.room:
            last: LoadKind = "afterwards" if isinstance(full[0], Planned) else "after_load"
            yield Planned(last, (Size(SHORT_PROMPT, self.reply),), 1)

    @property
    def _pool(self) -> int | None:
        return self.layout.kv_tokens and self.layout.kv_tokens * self.layout.replicas

    def _steps(self, prompt_tokens: int) -> int:
        return math.ceil(prompt_tokens / max(self.layout.prefill_chunks, default=_USUAL_CHUNK))

    def _chunk_edges(self) -> Iterator[Planned | str]:
        """Alone, so that each gets whole chunks. A last chunk of 1 or k + 1 tokens can pass for a decode step."""
        what = "prompts that end at a prefill chunk"
        if not self.layout.prefill_chunks:
            yield f"{what} (the server names no chunk size)"
        for chunk in self.layout.prefill_chunks:
            if chunk + self.k + 1 + self.reply > self.room:
                yield f"{what} of {chunk:,} tokens (the context is too short)"
                return
            if chunk > self.longest:
                yield f"{what} of {chunk:,} tokens (checks.memory.long_prompt_tokens is {self.longest:,})"
                return
            yield from (Planned("chunk_edge", (Size(chunk + past, self.reply),), 1) for past in (0, 1, self.k + 1))

    def _in_company(self) -> Iterator[Planned | str]:
        what = "long prompts beside other requests"
        if self.width < 2:
            yield f"{what} (one request runs at a time)"
            return
        # A reply lasts for as long as the other prompt takes.
        lasting = min(self.reply + (self.k + 1) * (self._steps(min(self.longest, self.room)) + 2), self.room // 4)
        share = (self.layout.kv_tokens or math.inf) // 2 - lasting - SHORT_PROMPT
        if (length := int(min(self.longest, self.room - lasting, share))) <= SHORT_PROMPT:
            yield f"{what} (the context is too short)"
            return
        yield Planned("together", (Size(length, lasting, 0), Size(length, lasting, 1)), 2)
        decoding = [Size(SHORT_PROMPT, lasting, 2), Size(SHORT_PROMPT, lasting, None)][: self.width - 1]
        # The long prompt takes the place of a request that ends at once, so it comes while the others decode.
        sizes = *decoding, Size(SHORT_PROMPT, 2, None), Size(length, self.reply, 3)
        yield Planned("beside_decoding", sizes, len(decoding) + 1)

    def _full_cache(self) -> Iterator[Planned | str]:
        what, pool = _PREEMPTION if self.layout.preempts else "a full KV cache", self._pool
        if self.layout.private_kv:
            yield f"{what} (each sequence has a KV cache of its own)"
        elif not pool:
            yield f"{what} (the server does not say how large its KV cache is)"
        elif self.width * (self.room - self.reply) <= pool or self.width < 2:
            yield f"{what} (at concurrency {self.width}, whole contexts fit in the KV cache of {pool:,} tokens)"
        elif pool > self.most_tokens:
            yield f"{what} (the KV cache holds {pool:,} tokens; checks.memory.max_fill_tokens is {self.most_tokens:,})"
        else:
            yield from [self._preempting(pool)] if self.layout.preempts else self._refusing(pool)

    def _preempting(self, pool: int) -> Planned:
        """An engine queues a prompt that does not fit, so the prompts all but fill the cache, and the replies grow."""
        count = min(
            self.width, max(math.ceil(math.sqrt(_GROWTH * pool / self.growth)), math.ceil(2 * pool / self.room))
        )
        each = pool // count
        growth = min(max(_GROWTH * each // count, self.growth), _MOST_GROWTH, 2 * (self.room - each), each)
        prompt = each - growth // 2
        # The first requests decode while the later prompts are read, and must still run when the cache is full.
        steps = self._steps(pool // self.layout.replicas)
        head_start = min((self.k + 1) * steps, _MOST_HEAD_START, self.room - prompt - growth)
        # A reply takes memory only when it enters a new block, so the prompts end all over one.
        spread, sizes = min(self.block, prompt), []
        for index in range(count):
            reply = growth + head_start * (count - index) // count
            length = min(prompt + spread * index // count - spread // 2, self.room - reply)
            sizes.append(Size(length, reply, None if index % 2 else index // 2 % 2))
        return Planned("preempting", tuple(sizes), count)

    def _refusing(self, pool: int) -> Iterator[Planned]:
        """First as many tokens as fit with a draft each, and then more."""
        count = min(self.width, max(_SHARING, pool // (self.room - self.reply) + 1))
        each = pool // count - self.k - 1
        reply = min(self.reply + (self.k + 1) * self._steps(pool), each // 2)
        yield Planned("nearly_full", tuple(Size(each - reply, reply, index % 2) for index in range(count)), count)
        longer = min(reply + self.growth + count * (self.k + 1), self.room - each + reply)
        yield Planned("overfull", tuple(Size(each - reply, longer, index % 2) for index in range(count)), count)
