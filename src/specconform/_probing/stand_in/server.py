"""Answers requests at once, and counts the work that a real server would have had."""

import heapq
import json
import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from specconform._client.exchange import Exchange, HttpRequest
from specconform._client.load import Load
from specconform._evidence.chat import ChatReply
from specconform._evidence.traffic import SpecDecodeCounts
from specconform._evidence.work import Pace, Work
from specconform._probing.stand_in import chats, model
from specconform.engines.client import Completion, CompletionRequest
from specconform.engines.internals import Layout

TOKENS_ROUTE = "/stand-in"
_CACHE_KEY_TOKENS = 8
_CACHED_PER_KEY = 4
_SPELLED = 1024  # tokens of a reply; no probe reads further


@dataclass(frozen=True)
class Traits:
    """What shapes the probes' traffic, and only a running server can tell for sure."""

    context: int
    max_sequences: int | None = None
    kv_tokens: int | None = None
    cache_block: int = 1
    thinks: bool = False
    calls_tools: bool = False
    layout: Layout | None = None  # by default, as its flags say


@dataclass(frozen=True)
class _Served:
    prompt_tokens: int
    prefill: int
    steps: int
    choices: int = 1
    logprobs: bool = False


def makespan(lengths: Sequence[float], concurrency: int) -> float:
    """How long these take, if each starts as soon as a slot is free."""
    slots = [0.0] * min(concurrency, len(lengths))
    for length in lengths:
        heapq.heapreplace(slots, slots[0] + length)
    return max(slots, default=0)


class Server:
    def __init__(self, traits: Traits, k: int, pace: Pace, vocabulary: model.Vocabulary, logprobs_cost: float) -> None:
        self.traits, self.vocabulary = traits, vocabulary
        self.work = Work()
        self.asked: list[CompletionRequest] = []  # a request's body holds only its place here
        self.answered: dict[int, Completion] = {}
        self._k, self._pace, self._logprobs_cost, self._now = k, pace, logprobs_cost, 0.0
        self._luck = random.Random(0)
        self._cache: dict[tuple[int, ...], list[np.ndarray[Any, Any]]] = {}

    def send(
        self,
        _endpoint: object,
        requests: Sequence[HttpRequest],
        concurrency: int,
        _keep_going: object,
        *,
        seconds: float | None = None,
        arrivals: Sequence[float] | None = None,
        **_: object,
    ) -> Load:
        """In place of `load.send`. The stamps follow the pace, since some probes choose what to send by them."""
        width = min(concurrency, len(requests), self.traits.max_sequences or concurrency)
        start, pace = self._now, self._pace
        slots, served, exchanges, busy_until = [start] * width, list[_Served](), list[Exchange](), start
        for number, request in enumerate(requests):
            if (began := slots[0] if arrivals is None else start + arrivals[number]) - start >= (seconds or math.inf):
                break
            done, message = self._answer(request)
            own = done.prefill * pace.prefill + done.steps * pace.token
            if arrivals is None:
                first, last = began + pace.wave + done.prefill * pace.prefill, began + pace.wave + own * width
            else:
                first = max(busy_until, began) + pace.wave + done.prefill * pace.prefill
                last = (busy_until := max(busy_until, began) + own) + pace.wave
            last += done.steps * pace.step
            heapq.heapreplace(slots, max(slots[0], last))
            exchanges.append(self._exchange(request, message, began, first, last))
            served.append(done)
        self._now = max(slots, default=start)
        self._count(served, width, None if arrivals is None else self._now - start)
        return Load(exchanges, most_in_flight=width)

    def chat(self, bodies: Sequence[Mapping[str, Any]], concurrency: int) -> list[ChatReply]:
        answers = [self._chat(body) for body in bodies]
        self._count([done for done, _ in answers], min(concurrency, self.traits.max_sequences or concurrency), None)
        return [reply for _, reply in answers]

    def prompt_of(self, body: Mapping[str, Any]) -> list[int]:
        if "messages" not in body:
            return self.vocabulary.encode(str(body["prompt"]))
        thinking = self.traits.thinks and all((body.get("chat_template_kwargs") or {}).values())
        return self.vocabulary.encode(model.rendered(body["messages"], body.get("tools"), thinking=thinking))

    def _count(self, served: Sequence[_Served], width: int, seconds: float | None) -> None:
        tokens = sum(each.steps * each.choices for each in served)
        work = Work(
            requests=len(served), prompt_tokens=sum(each.prompt_tokens for each in served), output_tokens=tokens
        )
        if seconds is None and served:
            steps, prefill = makespan([each.steps for each in served], width), sum(each.prefill for each in served)
            decoded = tokens + self._logprobs_cost * sum(each.steps for each in served if each.logprobs)
            work += Work(waves=math.ceil(len(served) / width), prefill=prefill, steps=steps, decoded=decoded)
        self.work += work + Work(seconds=seconds or 0)

    def _exchange(self, request: HttpRequest, message: Any, began: float, first: float, last: float) -> Exchange:
        if (completion := self.answered.get(number := request.body.get("number", -1))) and request.streamed:
            self.answered[number] = replace(completion, arrivals=((first, 1), (last, completion.count - 1)))
        data = json.dumps(message).encode()
        chunks = [(last, b"data: %s\n\n" % data if request.streamed else data)]
        return Exchange(began, last, 200, chunks, hung_up=request.hang_up_after is not None)

    def _answer(self, request: HttpRequest) -> tuple[_Served, Any]:
        if request.path != TOKENS_ROUTE:
            done, reply = self._chat(request.body)
            return done, chats.on_the_wire(reply)
        asked = self.asked[number := request.body["number"]]
        self.answered[number] = completion = self._complete(asked)
        choices = asked.sampling.choices if asked.sampling else 1
        prefill = len(asked.prompt) - (completion.cached or 0)
        return _Served(len(asked.prompt), prefill, completion.count, choices, asked.logprobs), {"number": number}

    def _chat(self, body: Mapping[str, Any]) -> tuple[_Served, ChatReply]:
        prompt = self.prompt_of(body)
        reply = chats.reply(
            body, self.vocabulary, thinking=prompt[-1:] == [model.THINK], calls_tools=self.traits.calls_tools
        )
        reply = reply.model_copy(update={"prompt_tokens": len(prompt), "drafts": self._drafts(reply.count or 0)})
        prefill = len(prompt) - self._cached(prompt, ())
        return _Served(len(prompt), prefill, reply.count or 0, logprobs="top_logprobs" in body), reply

    def _complete(self, request: CompletionRequest) -> Completion:
        limit = min(request.max_tokens, self.traits.context - len(request.prompt))
        limit = min(limit, request.hang_up_after * (self._k + 1)) if request.hang_up_after else limit
        write = partial(model.write, request, limit, self._luck, self.vocabulary, speculative=self._k > 0)
        tokens, tops = write()
        text = self.vocabulary.decode([token for token in tokens[:_SPELLED] if token != model.END])
        cut = min((text.index(stop) for stop in request.stop if stop in text), default=None)
        scored: Sequence[int] = tokens
        if request.score_last:
            tops, scored = list(model.scores(request.prompt, request.score_last)), request.prompt[-request.score_last :]
        cached, others = self._cached(request.prompt, tokens), request.sampling.choices - 1 if request.sampling else 0
        ended = cut is not None or len(tokens) < limit or (tokens[-1:] == [model.END] and not request.ignore_eos)
        return Completion(
            tokens=tuple(tokens),
            count=len(tokens),
            finish="stop" if ended else "length",
            text=text[:cut],
            arrivals=(),
            drafts=self._drafts(len(tokens)),
            tops=tuple(tops),
            logprobs=tuple(map(dict.get, tops, scored)),
            cached=0 if request.recompute or request.score_last else cached,
            other_choices=tuple(tuple(write()[0]) for _ in range(others)),
        )

    def _drafts(self, count: int) -> SpecDecodeCounts:
        """Every draft is accepted, so each estimate is clear at its first look."""
        steps = math.ceil((count - 1) / (self._k + 1)) if self._k else 0
        return SpecDecodeCounts(steps=steps, proposed=steps * self._k, accepted=steps * self._k)

    def _cached(self, prompt: Sequence[int], reply: Sequence[int]) -> int:
        """The prompt's tokens that are in the prefix cache. It is then there, with its reply."""
        tokens, longest = np.array([*prompt, *reply]), 0
        kept = self._cache.setdefault(tuple(prompt[:_CACHE_KEY_TOKENS]), [])
        for earlier in kept:
            length = min(len(earlier), len(prompt) - 1)
            differing = np.flatnonzero(earlier[:length] != tokens[:length])
            longest = max(longest, int(differing[0]) if len(differing) else length)
        kept[:] = [*kept[1 - _CACHED_PER_KEY :], tokens]
        return longest - longest % self.traits.cache_block
