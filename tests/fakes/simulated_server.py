"""simulated_server.py SCENE FLAGS...: vLLM or SGLang, by its flags, at the pace that a scene of scenes.py sets."""

import asyncio
import json
import os
import random
import sys
import time
import zlib
from collections import Counter
from pathlib import Path

import scenes
from aiohttp import web

VOCABULARY = 5000
CHUNK_SECONDS = 0.01  # steps are far shorter than in life, so several go into one chunk


def flag(name, default=None):
    return sys.argv[sys.argv.index(name) + 1] if name in sys.argv else default


SCENE = getattr(scenes, sys.argv[1])
CONFIG = json.loads(flag("--speculative-config", "{}"))
METHOD = CONFIG.get("method") or flag("--speculative-algorithm")
K = int(
    CONFIG.get("num_speculative_tokens")
    or flag("--speculative-num-steps")
    or flag("--speculative-dspark-block-size", 0)
)
MODEL = flag("--model-path", sys.argv[2])
CONTEXT = int(flag("--max-model-len") or flag("--context-length", 16384))
server = Counter()
histogram = Counter()  # tokens accepted -> steps


def by_position(pace):
    """Each position is accepted with one chance, if those before it were: the chance that gives the accept length."""
    low, high = 0, 1
    for _ in range(20):
        chance = (low + high) / 2
        shares = [chance**position for position in range(1, K + 1)]
        low, high = (chance, high) if 1 + sum(shares) < pace.length else (low, chance)
    return pace.positions or shares


async def generate(prompt, limit, paced, steps):
    """Yields the tokens of each chunk, and counts `steps` by the tokens that they accepted."""
    due, luck = time.monotonic(), random.Random(zlib.crc32(repr(prompt[:64] + prompt[-64:]).encode()))
    first, done = prompt[-1] + 37, 0
    server.update(running=1, started=1, crowded=server["running"] >= 64)
    now = scenes.Moment(MODEL, METHOD, K, prompt, limit, server["started"] - 1, server["running"], server["crowded"])
    shares, draw = by_position(SCENE(now)), luck.random()
    try:
        while done < limit:
            now.running = server["running"]
            pace, count, spent = SCENE(now), int(done == 0), 0
            use_memory(pace.memory)
            while done and spent < CHUNK_SECONDS and done + count < limit:
                draw = (draw + 0.6180339887) % 1  # spreads more evenly than chance, so that few requests are enough
                accepted = sum(draw < share for share in shares)
                steps[accepted] += 1
                count, spent = count + accepted + 1, spent + pace.length / pace.rate / pace.tempo
            due += spent
            await asyncio.sleep(due - time.monotonic() if paced else 0)
            yield [(first + 37 * index) % VOCABULARY for index in range(done, min(done + count, limit))]
            done += count
    finally:
        server["running"] -= 1
        histogram.update(steps)


def use_memory(used):
    if server["memory"] != used:
        server["memory"] = used
        (partial := Path("memory.partial")).write_text(f"{os.getpid()} {used}")
        partial.replace("memory")


def counts(steps):
    return steps.total(), K * steps.total(), sum(accepted * count for accepted, count in steps.items())


def vllm_message(body, tokens, done, steps):
    limit = body["max_tokens"]
    choice = {"text": "", "token_ids": tokens, "finish_reason": "length" if done == limit else None}
    if "logprobs" in body:
        choice["logprobs"] = {"top_logprobs": [{f"token_id:{t}": -0.1, f"token_id:{t + 1}": -3} for t in tokens]}
        choice["logprobs"]["token_logprobs"] = [-0.1] * len(tokens)
    if "prompt_logprobs" in body:
        choice["prompt_logprobs"] = [{t: {"logprob": -0.1}, t + 1: {"logprob": -3}} for t in body["prompt"]]
    return {"choices": [choice], "usage": {"completion_tokens": done}}


def sglang_message(body, tokens, done, steps):
    meta = {"completion_tokens": done}
    if done == body["sampling_params"]["max_new_tokens"]:
        meta["finish_reason"] = {"type": "length"}
        if K:
            meta |= zip(
                ("spec_verify_ct", "spec_num_proposed_drafts", "spec_num_correct_drafts"), counts(steps), strict=True
            )
            meta["spec_correct_drafts_histogram"] = [steps[accepted] for accepted in range(K + 1)]
    if "return_logprob" in body:
        meta["output_token_logprobs"] = [[-0.1, token] for token in tokens]
        meta["output_top_logprobs"] = [[[-0.1, token], [-3, token + 1]] for token in tokens]
    if "logprob_start_len" in body:
        meta["input_token_logprobs"] = [[-0.1, token] for token in body["input_ids"]]
        meta["input_top_logprobs"] = [[[-0.1, token], [-3, token + 1]] for token in body["input_ids"]]
    return {"text": "", "output_ids": tokens, "meta_info": meta}


async def complete(request):
    body, steps, done = await request.json(), Counter(), 0
    if "input_ids" in body:
        prompt, limit, message = body["input_ids"], body["sampling_params"]["max_new_tokens"], sglang_message
    else:
        prompt, limit, message = body["prompt"], body["max_tokens"], vllm_message
    chunks = generate(prompt, limit, body["stream"], steps)
    if not body["stream"]:
        tokens = [token async for chunk in chunks for token in chunk]
        return web.json_response(message(body, tokens, limit, steps))
    response = web.StreamResponse()
    await response.prepare(request)
    async for tokens in chunks:
        done += len(tokens)
        await response.write(f"data: {json.dumps(message(body, tokens, done, steps))}\n\n".encode())
    return response


async def chat(_):
    return web.json_response({"choices": [{"message": {"content": "Yes."}, "finish_reason": "stop"}]})


async def tokenize(request):
    body = await request.json()
    words = (body.get("prompt") or " ".join(message["content"] for message in body["messages"])).split()
    tokens = [scenes.TRAINING if word == "TRAINING" else 300 + zlib.crc32(word.encode()) % 4000 for word in words]
    return web.json_response({"tokens": tokens})


async def detokenize(request):
    text = "".join(f" w{token}" for token in (await request.json())["tokens"])
    return web.json_response({"prompt": text, "text": text})


async def metrics(_):
    totals = zip(("drafts", "draft_tokens", "accepted_tokens"), counts(histogram), strict=True)
    lines = [f"vllm:spec_decode_num_{name}_total {count}" for name, count in totals]
    for position in range(K):
        count = sum(steps for accepted, steps in histogram.items() if accepted > position)
        lines.append(f'vllm:spec_decode_num_accepted_tokens_per_pos_total{{position="{position}"}} {count}')
    return web.Response(text="\n".join(lines) if K else "")


async def describe(_):
    return web.json_response(
        {
            "version": "0.5.17" if flag("--model-path") else "0.23.0",
            "data": [{"id": MODEL, "max_model_len": CONTEXT}],
            "context_length": CONTEXT,
            "max_total_num_tokens": 10**6,
            "internal_states": [{"effective_max_running_requests_per_dp": 128}],
        }
    )


app = web.Application()
app.add_routes([web.post(path, complete) for path in ("/generate", "/v1/completions")])
app.add_routes([web.post("/tokenize", tokenize), web.post("/detokenize", detokenize)])
app.add_routes([web.post("/v1/chat/completions", chat)])
app.add_routes([web.get("/metrics", metrics), web.get("/{rest:.*}", describe)])
web.run_app(app, host="127.0.0.1", port=int(flag("--port")), backlog=512, shutdown_timeout=0)
