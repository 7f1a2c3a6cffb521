"""A stand-in for llama-server with a toy model: instant to boot, and as noisy or as slow as a test asks.

TOY_NOISE moves logits by up to that much when a token is computed in a batch, as a prompt or from a draft.
TOY_ACCEPT is the chance that a drafted token is accepted. TOY_STEP is the seconds that a step takes.
"""

import json
import math
import os
import random
import sys
import threading
import time
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

VOCABULARY = 5000
NOISE = float(os.environ.get("TOY_NOISE", 0))
ACCEPT = float(os.environ.get("TOY_ACCEPT", 0.8))
STEP = float(os.environ.get("TOY_STEP", 0.0))
running = set()


def flag(*names, default=None):
    return next((sys.argv[sys.argv.index(name) + 1] for name in names if name in sys.argv), default)


K = int(flag("--spec-draft-n-max", "--spec-ngram-simple-size-m", default=0))


def top_logprobs(context, way):
    model = random.Random(zlib.crc32(repr(context[-3:]).encode()))
    jitter = random.Random(zlib.crc32(repr((context[-3:], way)).encode()))
    logits = {token: model.gauss(0, 2) for token in model.sample(range(VOCABULARY), 20)}
    if way != "alone":
        logits = {token: logit + jitter.uniform(-NOISE, NOISE) for token, logit in logits.items()}
    norm = math.log(sum(map(math.exp, logits.values())))
    return sorted(((token, logit - norm) for token, logit in logits.items()), key=lambda entry: -entry[1])


def text_of(tokens):
    return "".join(f" w{token}" for token in tokens)


def generate(body, counts):
    context, left = list(body["prompt"]), body["n_predict"]
    luck = random.Random(zlib.crc32(repr(context).encode()))
    burst = 1
    while left:
        time.sleep(STEP)
        for _ in range(burst):
            way = (
                "draft"
                if K
                else "batch"
                if len(running) > 1
                else "alone"
                if body.get("cache_prompt", True)
                else "prompt"
            )
            top = top_logprobs(context, way)
            context.append(top[0][0])
            yield top
        left -= burst
        proposed = max(0, min(K, left - 1))
        accepted = next((n for n in range(proposed) if luck.random() > ACCEPT), proposed)
        counts["draft_n"] += proposed
        counts["draft_n_accepted"] += accepted
        burst = accepted + 1


class Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def begin(self, status=200):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()

    def answer(self, data, status=200):
        self.begin(status)
        self.wfile.write(json.dumps(data).encode())

    def allowed(self):
        key = flag("--api-key")
        if key and self.path != "/health" and self.headers["Authorization"] != f"Bearer {key}":
            self.answer({"error": "Invalid API Key"}, 401)
            return False
        return True

    def do_GET(self):
        slots = int(flag("--parallel", default=4))
        context = int(flag("--ctx-size", default=8192)) // slots
        pages = {
            "/health": {"status": "ok"},
            "/props": {"build_info": "toy", "total_slots": slots, "default_generation_settings": {"n_ctx": context}},
            "/v1/models": {"data": [{"id": "toy"}]},
        }
        if self.allowed():
            self.answer(pages.get(self.path, {}), 200 if self.path in pages else 404)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not self.allowed():
            return
        if self.path == "/tokenize":
            self.answer({"tokens": [zlib.crc32(word.encode()) % VOCABULARY for word in body["content"].split()]})
        elif self.path == "/detokenize":
            self.answer({"content": os.environ.get("TOY_SAYS", "") + text_of(body["tokens"])})
        elif self.path == "/apply-template":
            self.answer({"prompt": " ".join(message["content"] for message in body["messages"])})
        elif self.path == "/v1/chat/completions":
            self.answer({"choices": [{"message": {"role": "assistant", "content": f"k is {K}"}}]})
        else:
            running.add(threading.get_ident())
            try:
                self.complete(body)
            finally:
                running.discard(threading.get_ident())

    def complete(self, body):
        counts, tops = {"draft_n": 0, "draft_n_accepted": 0}, []
        self.begin()
        for top in generate(body, counts):
            tops.append(top)
            if body["stream"]:
                chunk = {"tokens": [top[0][0]], "content": text_of([top[0][0]]), "stop": False}
                self.wfile.write(b"data: %s\n\n" % json.dumps(chunk).encode())
        last = {"tokens": [], "content": "", "stop": True, "stop_type": "limit", "tokens_predicted": len(tops)}
        last["timings"] = counts if counts["draft_n"] else {}
        running.discard(threading.get_ident())
        if body["stream"]:
            self.wfile.write(b"data: %s\n\n" % json.dumps(last).encode())
            return
        last["tokens"] = [top[0][0] for top in tops]
        last["content"] = text_of(last["tokens"])
        if body["n_probs"]:
            last["completion_probabilities"] = [
                {"id": top[0][0], "top_logprobs": [{"id": token, "logprob": value} for token, value in top]}
                for top in tops
            ]
        self.wfile.write(json.dumps(last).encode())


if __name__ == "__main__" and "--help" not in sys.argv:
    print("toy server, pid", os.getpid(), "with", sys.argv[1:], os.environ.get("TOY_SAYS", ""), flush=True)
    print(
        "environment",
        {k: v for k, v in os.environ.items() if k.startswith(("LLAMA", "CUDA", "TRITON", "HF_T"))},
        flush=True,
    )
    ThreadingHTTPServer.request_queue_size = 256
    ThreadingHTTPServer(("127.0.0.1", int(flag("--port"))), Handler).serve_forever()
