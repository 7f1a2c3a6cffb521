"""vLLM's routes with a prefix cache, a cost for each prompt token, and a model that may think. Tokens are words.

It appends each request's body to the file that WIRE names. TEMPLATE is `plain`, `switch` or `always_thinks`.
PACE is the seconds that a step takes. FAULT holds any of the names that `has` is asked for.
"""

import asyncio
import json
import os
import sys
import zlib
from collections import Counter
from itertools import takewhile
from operator import eq
from pathlib import Path

from aiohttp import web

CONFIG = sys.argv[sys.argv.index("--speculative-config") + 1] if "--speculative-config" in sys.argv else "{}"
K = json.loads(CONFIG).get("num_speculative_tokens", 0)
TEMPLATE = os.environ.get("TEMPLATE", "plain")
STEP = float(os.environ.get("PACE", 0))
PROMPT_TOKEN = STEP / 8
CONTEXT, LONG, DEEP, ANSWER = 8192, 2000, 70, 48
THINK, THOUGHT = 1, 2
words = {THINK: "<think>", THOUGHT: "</think>"}
totals, histogram, cache = Counter(), Counter(), []


def has(fault):
    return fault in os.environ.get("FAULT", "").split()


def encode(text):
    tags = {"<think>": THINK, "</think>": THOUGHT}
    tokens = [
        tags.get(word)
        or (int(word[1:]) if word[0] == "w" and word[1:].isdigit() else 10**4 + zlib.crc32(word.encode()) % 10**5)
        for word in text.split()
    ]
    words.update(zip(tokens, text.split(), strict=True))
    return tokens


def decode(tokens):
    return "".join(f" {words.get(token, f'w{token}')}" for token in tokens)


def render(body):
    def text(content):
        return content if isinstance(content, str) else " ".join(part.get("text", "IMAGE " * 50) for part in content)

    off = TEMPLATE == "switch" and body.get("chat_template_kwargs", {}).get("enable_thinking") is False
    end = "" if TEMPLATE == "plain" else "<think> </think>" if off else "<think>"
    return encode(" ".join(f"{m['role']}: {text(m['content'])}" for m in body["messages"]) + f" assistant: {end}")


def thought_for(context):
    """The tokens since a block was opened that is still open."""
    last = next((at for at in reversed(range(len(context))) if context[at] in (THINK, THOUGHT)), None)
    return len(context) - last if last is not None and context[last] == THINK else 0


async def generate(prompt, limit, steps):
    """Thinking never ends, and an answer does. Yields each step's tokens."""
    cached = max((sum(takewhile(bool, map(eq, prompt[:-1], seen))) for seen in cache), default=0)
    cached //= 2 if has("loses_hits") else 1
    totals.update(hits=cached, running=1)
    slow = 4 if has("slow_when_long") and len(prompt) > LONG else 1
    thinking, context = thought_for(prompt), list(prompt)
    limit, luck = limit if thinking else min(limit, ANSWER), zlib.crc32(repr(prompt).encode())
    try:
        await asyncio.sleep(slow * PROMPT_TOKEN * (len(prompt) - cached) + 0.001)
        while (done := len(context) - len(prompt)) < limit:
            blind = (
                (has("blind_to_answers") and not thinking)
                or (has("blind_when_deep") and thinking and thinking + done > DEEP)
                or (has("blind_in_company") and totals["running"] > 1)
            )
            accepted = min(0 if blind or not done or not K else K - (luck + done) % 2, limit - done - 1)
            steps[accepted] += bool(done and K)
            tokens = [100 + (luck + 37 * index) % 9000 for index in range(done, done + accepted + 1)]
            context += tokens
            await asyncio.sleep(slow**2 * STEP)
            yield tokens
    finally:
        totals["running"] -= 1
        histogram.update(steps)
        cache[:] = [*cache[-31:], context]


def counts(steps):
    return steps.total(), K * steps.total(), sum(accepted * count for accepted, count in steps.items())


async def complete(request):
    body, steps, count = await request.json(), Counter(), 0
    if wire := os.environ.get("WIRE"):
        with Path(wire).open("a") as file:
            print(json.dumps({"path": request.path} | body), file=file)
    is_chat = "messages" in body
    prompt = render(body) if is_chat else encode(body["prompt"]) if isinstance(body["prompt"], str) else body["prompt"]
    if K and body.get("min_p"):
        return web.json_response({"error": {"message": "min_p is not supported with speculative decoding"}}, status=400)
    if has("crashes_when_long") and len(prompt) > LONG:
        os._exit(1)
    response = web.StreamResponse()
    await response.prepare(request)

    async def write(message):
        await response.write(f"data: {json.dumps(message)}\n\n".encode())

    part = "reasoning" if thought_for(prompt) else "content"
    async for tokens in generate(prompt, body["max_tokens"], steps):
        count += len(tokens)
        choice = {"delta": {part: decode(tokens)}} if is_chat else {"text": decode(tokens), "token_ids": tokens}
        await write({"choices": [choice]})
    finish = "length" if count == body["max_tokens"] else "stop"
    await write({"choices": [{"finish_reason": finish, "text": "", "token_ids": []}]})
    last = {"choices": [], "usage": {"prompt_tokens": len(prompt), "completion_tokens": count}}
    if K and not has("counts_only_totals"):
        own = dict(zip(("num_spec_steps", "num_draft_tokens", "num_accepted_draft_tokens"), counts(steps), strict=True))
        last["metrics"] = {"speculative_decoding": own | {"acceptance_histogram": [steps[n] for n in range(K + 1)]}}
    await write(last)
    return response


async def tokenize(request):
    body = await request.json()
    return web.json_response({"tokens": render(body) if "messages" in body else encode(body["prompt"])})


async def detokenize(request):
    return web.json_response({"prompt": decode((await request.json())["tokens"])})


async def metrics(_):
    pairs = zip(("drafts", "draft_tokens", "accepted_tokens"), counts(histogram), strict=True)
    lines = [f"vllm:spec_decode_num_{name}_total {count}" for name, count in pairs] if K else []
    for position in range(K):
        count = sum(steps for accepted, steps in histogram.items() if accepted > position)
        lines.append(f'vllm:spec_decode_num_accepted_tokens_per_pos_total{{position="{position}"}} {count}')
    return web.Response(text="\n".join([*lines, f"vllm:prefix_cache_hits_total {totals['hits']}"]))


async def describe(_):
    return web.json_response({"version": "0.35.0", "data": [{"id": "served", "max_model_len": CONTEXT}]})


app = web.Application()
app.add_routes([web.post(path, complete) for path in ("/v1/completions", "/v1/chat/completions")])
app.add_routes([web.post("/tokenize", tokenize), web.post("/detokenize", detokenize)])
app.add_routes([web.get("/metrics", metrics), web.get("/{rest:.*}", describe)])
web.run_app(app, host="127.0.0.1", port=int(sys.argv[sys.argv.index("--port") + 1]), shutdown_timeout=0)
