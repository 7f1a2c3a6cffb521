"""vLLM's routes at the pace of a 35B model on a DGX Spark. Both arms are equally fast."""

import asyncio
import itertools
import json
import random
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import other_routes  # type: ignore[import-not-found]  # of tests/fakes

from . import model
from .model import Body, Context, Top

TOKENS_PER_SECOND = {1: 55, 8: 200, 16: 270, 32: 330, 64: 400}  # in all, by concurrency
PREFILL_PER_SECOND = 3000
FIRST_TOKEN_SECONDS = 0.15
CACHE_BLOCK = 784
CONTEXT = 65536
KV_TOKENS = 2_000_000
_ACCEPTED = 0.8  # of drafted tokens that are made up; copied ones all are
_RATES = np.interp(range(4097), list(TOKENS_PER_SECOND), list(TOKENS_PER_SECOND.values())).tolist()
_OTHER_ROUTES = ("/v1/responses", "/v1/messages")
_ALONE, _BATCHED, _AS_PROMPT, _DRAFTED = range(4)


@dataclass
class Reply:
    prompt: list[int]
    tokens: list[int] = field(default_factory=list)
    tops: list[Top] = field(default_factory=list)
    finish: str | None = None
    cut: int | None = None  # of the text, by a stop string


class Server:
    def __init__(self, k: int, tally: Counter[str]) -> None:
        self._k, self._tally = k, tally
        self._running = self._hits = 0
        self._prefilled = self._prefilling_until = 0.0
        self._unseeded = itertools.count(2**40)
        self._blocks: set[int] = set()
        self._steps = Counter[int]()  # by the tokens that they accepted

    def control(self, path: str, body: Body) -> str:
        if path == "/metrics":
            return self._metrics()
        if path == "/tokenize":
            return json.dumps({"tokens": model.render(body) if "messages" in body else model.tokenize(body["prompt"])})
        if path == "/detokenize":
            return json.dumps({"prompt": model.spell(body["tokens"])})
        return json.dumps({"version": "0.35.0", "data": [{"id": "simulated", "max_model_len": CONTEXT}]})

    def _metrics(self) -> str:
        cache = f'block_size="{CACHE_BLOCK}",enable_prefix_caching="True",kv_cache_size_tokens="{KV_TOKENS}"'
        lines = [f"cache_config_info{{{cache}}} 1", f"prefix_cache_hits_total {self._hits}", "num_preemptions_total 0"]
        if self._k:
            beyond = [sum(count for accepted, count in self._steps.items() if accepted > at) for at in range(self._k)]
            steps = self._steps.total()
            totals = {"drafts": steps, "draft_tokens": self._k * steps, "accepted_tokens": sum(beyond)}
            lines += [f"spec_decode_num_{name}_total {count}" for name, count in totals.items()]
            lines += [
                f'spec_decode_num_accepted_tokens_per_pos_total{{position="{at}"}} {n}' for at, n in enumerate(beyond)
            ]
        return "".join(f"vllm:{line}\n" for line in lines)

    def status(self, path: str, body: Body) -> int:
        if path in _OTHER_ROUTES:
            return 200
        return 400 if len(_prompt_of(body)) + (_limit_of(body) or 1) > CONTEXT else 200

    def answer(self, path: str, body: Body) -> AsyncIterator[bytes]:
        return self._translated(path, body) if path in _OTHER_ROUTES else self._complete(body)

    async def _translated(self, path: str, body: Body) -> AsyncIterator[bytes]:
        chat = other_routes.as_chat(path, body) | {"temperature": 0, "stream": False}
        for number, message in enumerate(chat["messages"]):
            message["role"] = "assistant" if number % 2 else "user"
        for tool, given in zip(chat.get("tools", ()), body.get("tools", ()), strict=True):
            tool["function"]["name"] = given["name"]
        (whole,) = [json.loads(data) async for data in self._complete(chat)]
        message, finish = whole["choices"][0]["message"], whole["choices"][0]["finish_reason"]
        deltas = [{key: message[key]} for key in ("reasoning", "content") if message[key]]
        deltas += ({"tool_calls": [call]} for call in message.get("tool_calls", ()))
        parts = path, deltas, finish, whole["usage"]["completion_tokens"]
        if body.get("stream"):
            yield b"".join(map(_event, other_routes.streamed(*parts)))
        else:
            yield json.dumps(other_routes.whole(*parts)).encode()

    async def _complete(self, body: Body) -> AsyncIterator[bytes]:
        replies = [Reply(_prompt_of(body)) for _ in range(body.get("n") or 1)]
        chunks: asyncio.Queue[Body | None] = asyncio.Queue()

        async def write(index: int, reply: Reply) -> None:
            sent = 0
            try:
                async for _ in self._generate(body, reply, index):
                    if body.get("stream") or reply.finish:
                        chunks.put_nowait(_choice(body, reply, sent) | {"index": index})
                        sent = len(reply.tokens)
            finally:
                chunks.put_nowait(None)

        self._tally["requests"] += 1
        writers, choices = [asyncio.create_task(write(*each)) for each in enumerate(replies)], []
        try:
            for _ in writers:
                while choice := await chunks.get():
                    choices.append(choice)
                    if body.get("stream"):
                        yield _event({"choices": [choice]})
            await asyncio.gather(*writers)
        finally:
            for writer in writers:
                writer.cancel()
        prompt, count = replies[0].prompt, sum(len(reply.tokens) for reply in replies)
        usage = {"prompt_tokens": len(prompt), "completion_tokens": count, "total_tokens": len(prompt) + count}
        last = {"usage": usage} | ({"prompt_token_ids": prompt} if "messages" in body else {})
        if body.get("stream"):
            yield _event(last | {"choices": []}) + b"data: [DONE]\n\n"
        else:
            yield json.dumps(last | {"choices": choices}).encode()

    async def _generate(self, body: Body, reply: Reply, index: int) -> AsyncIterator[None]:
        """Yields after each step."""
        context, written, given = Context(reply.prompt), Counter[int](), model.answer(body)
        rng = random.Random(f"{body.get('seed', next(self._unseeded))} {index}")
        self._running += 1
        try:
            await self._prefill(body, reply.prompt)
            while not reply.finish:
                way = _DRAFTED if self._k else _BATCHED if self._running > 1 else _ALONE
                accepted, before = 0, len(reply.tokens)
                while not reply.finish:
                    scripted = next(given, None) if given and not context.thinking else None
                    drafted = bool(scripted or context.certain()) or context.luck(-3) < _ACCEPTED
                    token = scripted or model.pick(context, way, body, written, rng)
                    reply.tops += [context.logprobs(way)] if body.get("logprobs") not in (None, False) else []
                    context.add(token)
                    written[token] += 1
                    _extend(body, reply, token)
                    if not (before and drafted and accepted < self._k):
                        break
                    accepted += 1
                self._tally["tokens"] += len(reply.tokens) - before
                if before:
                    self._steps[accepted] += 1
                    await self._decode(len(reply.tokens) - before)
                yield
        finally:
            self._running -= 1
            self._blocks.update(_blocks(body, context.tokens))

    async def _prefill(self, body: Body, prompt: list[int]) -> None:
        """Prompts take turns, and nothing is decoded meanwhile. To score one, all of it is computed."""
        blocks = list(_blocks(body, prompt[:-1]))
        known = itertools.takewhile(self._blocks.__contains__, () if "prompt_logprobs" in body else blocks)
        cached, now = CACHE_BLOCK * len(list(known)), asyncio.get_running_loop().time()
        seconds = (len(prompt) - cached) / PREFILL_PER_SECOND
        self._hits += cached
        self._tally["prefill"] += len(prompt) - cached
        self._blocks.update(blocks)
        self._prefilled += seconds
        self._prefilling_until = max(now, self._prefilling_until) + seconds
        await asyncio.sleep(self._prefilling_until - now + FIRST_TOKEN_SECONDS)

    async def _decode(self, tokens: int) -> None:
        def stalled() -> float:
            return self._prefilled - max(0, self._prefilling_until - asyncio.get_running_loop().time())

        seconds = tokens * self._running / _RATES[self._running]
        while seconds > 1e-6:
            before = stalled()
            await asyncio.sleep(max(seconds, self._prefilling_until - asyncio.get_running_loop().time()))
            seconds = min(seconds, stalled() - before)


def _blocks(body: Body, tokens: list[int]) -> list[int]:
    hashes = [hash(body.get("cache_salt"))]
    for end in range(CACHE_BLOCK, len(tokens) + 1, CACHE_BLOCK):
        hashes.append(hash((hashes[-1], *tokens[end - CACHE_BLOCK : end])))
    return hashes[1:]


def _prompt_of(body: Body) -> list[int]:
    if "messages" in body:
        return model.render(body)
    return model.tokenize(body["prompt"]) if isinstance(body["prompt"], str) else body["prompt"]


def _limit_of(body: Body) -> int | None:
    return body.get("max_tokens") or body.get("max_completion_tokens")


def _extend(body: Body, reply: Reply, token: int) -> None:
    reply.tokens.append(token)
    stops = [body["stop"]] if isinstance(body.get("stop"), str) else body.get("stop") or []
    text = model.spell(reply.tokens) if stops and len(reply.tokens) > body.get("min_tokens", 0) else ""
    if found := [text.index(stop) for stop in stops if stop in text]:
        reply.finish, reply.cut = "stop", min(found)
    elif token in (body.get("stop_token_ids") or ()) or (token == model.END and not body.get("ignore_eos")):
        reply.finish = "stop"
    elif len(reply.tokens) == (_limit_of(body) or CONTEXT - len(reply.prompt)):
        reply.finish = "length"


def _event(message: Body) -> bytes:
    return b"data: %s\n\n" % json.dumps(message).encode()


def _choice(body: Body, reply: Reply, sent: int) -> Body:
    """What has been written since the first `sent` tokens."""
    tokens, tops = reply.tokens[sent:], reply.tops[sent:]
    choice: Body = {"token_ids": tokens, "finish_reason": reply.finish, "logprobs": None}
    if "messages" in body:
        called = reply.finish == "stop" and model.CALL in reply.tokens
        message = {"delta" if body.get("stream") else "message": _parsed(body, reply, sent)}
        return choice | message | {"finish_reason": "tool_calls" if called else reply.finish}
    if body.get("stop"):  # held back, since a stop string may begin in it
        text = model.spell([t for t in reply.tokens if t != model.END])[: reply.cut] if reply.finish else ""
    else:
        text = model.spell([token for token in tokens if token != model.END])
    if tops:
        own = [dict(top).get(token, -30) for token, top in zip(tokens, tops, strict=True)]
        listed = [{f"token_id:{token}": value for token, value in top} for top in tops]
        choice["logprobs"] = {"token_logprobs": own, "top_logprobs": listed}
    if "prompt_logprobs" in body:
        choice["prompt_logprobs"] = [None, *_prompt_logprobs(reply.prompt, body["prompt_logprobs"])]
    return choice | {"text": text}


def _prompt_logprobs(prompt: list[int], count: int) -> list[Body]:
    context, listed = Context(prompt[:1]), []
    for token in prompt[1:]:
        top = context.logprobs(_AS_PROMPT)
        shown = dict(top[:count]) | {token: dict(top).get(token, -30)}
        listed.append({str(each): {"logprob": value} for each, value in shown.items()})
        context.add(token)
    return listed


def _parsed(body: Body, reply: Reply, sent: int) -> Body:
    """The reasoning and tool parsers."""
    place = "reasoning" if model.THOUGHT not in reply.prompt[-2:] else "content"
    parts: dict[str, Any] = {"role": "assistant", "reasoning": "", "content": ""}
    calls: dict[int, Body] = {}
    index = -1
    for number, token in enumerate(reply.tokens):
        if token in (model.THOUGHT, model.CALL, model.CALLED, model.END):
            place, index = "arguments" if token == model.CALL else "content", index + (token == model.CALL)
            if token == model.CALL and number >= sent:
                calls[index] = {"name": body["tools"][0]["function"]["name"], "arguments": ""}
        elif number >= sent:
            target = calls.setdefault(index, {"arguments": ""}) if place == "arguments" else parts
            target[place] += model.spell([token])
    made = [{"index": at, "id": f"call{at}", "type": "function", "function": each} for at, each in calls.items()]
    return parts | ({"tool_calls": made} if made else {})
