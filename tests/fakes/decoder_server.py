"""Serves `decoder.py` as llama-server does, or as vLLM does if it gets that engine's flags."""

import contextlib
import json
import math
import re
import sys
import zlib
from http.server import ThreadingHTTPServer

import decoder
import toy_llama
from decoder import FAULTS

VLLM = "--max-model-len" in sys.argv
NEUTRAL = {
    "temperature": 0,
    "top_k": 0,
    "top_p": 1,
    "min_p": 0,
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "seed": 0,
}
COUNTERS = {
    "steps": "spec_decode_num_drafts",
    "proposed": "spec_decode_num_draft_tokens",
    "accepted": "spec_decode_num_accepted_tokens",
    "cached": "prefix_cache_hits",
}


def tokenize(text):
    return [
        zlib.crc32(word.encode()) % toy_llama.VOCABULARY
        + decoder.IDENTIFIERS * bool(re.fullmatch("[0-9a-f]{6,}", word))
        for word in text.split()
    ]


def reported(token, top, drafted):
    """A token's logprob and its alternatives, as the server gives them."""
    own = dict(top).get(token, -30)
    if drafted and "zero_logprobs" in FAULTS:
        return 0, []
    if drafted and "nan_logprobs" in FAULTS:
        return math.nan, top
    if drafted and "sharp_logprobs" in FAULTS:
        return own / 10, [(option, logprob / 10 if option == token else logprob - 2) for option, logprob in top]
    return own, top


def counted(counts):
    factor = 2 if "counts_twice" in FAULTS else 1
    accepted = counts["accepted"] + counts["steps"] * ("counts_the_bonus" in FAULTS)
    return {"steps": factor * counts["steps"], "proposed": factor * counts["proposed"], "accepted": factor * accepted}


def llama_message(request, made, last):
    tokens = [token for token, *_ in made]
    message = {"tokens": tokens, "content": toy_llama.text_of(tokens), "stop": last}
    if request.logprobs:
        message["completion_probabilities"] = [
            {"id": token, "logprob": own, "top_logprobs": [{"id": option, "logprob": value} for option, value in top]}
            for token, (own, top) in zip(tokens, (reported(*each) for each in made), strict=True)
        ]
    if last:
        counts, timings = counted(request.counts), {"prompt_n": len(request.prompt) - request.cached}
        timings |= {"draft_n": counts["proposed"], "draft_n_accepted": counts["accepted"]} if counts["proposed"] else {}
        message |= {"stop_type": "limit", "tokens_predicted": len(request.tokens), "timings": timings}
    return message


def vllm_message(request, made, last):
    tokens = [token for token, *_ in made]
    choice = {"token_ids": tokens, "text": toy_llama.text_of(tokens), "finish_reason": "length" if last else None}
    values = [reported(*each) for each in made if not (each[2] and "drops_logprobs" in FAULTS)]
    choice["logprobs"] = {
        "token_logprobs": [own for own, _ in values],
        "top_logprobs": [{f"token_id:{option}": value for option, value in top} for _, top in values],
    }
    if request.settings.get("prompt_logprobs"):
        choice["prompt_logprobs"] = [None, *(scored(request.prompt, end) for end in range(1, len(request.prompt)))]
    return {"choices": [choice], "usage": {"completion_tokens": len(request.tokens)}}


def scored(prompt, end):
    top = decoder.logprobs(prompt[: max(1, end - ("shifted_prompt_logprobs" in FAULTS))], "prompt")
    listed = dict(top[:4]) | {prompt[end]: dict(top).get(prompt[end], -30)}
    return {token: {"logprob": logprob} for token, logprob in listed.items()}


class Handler(toy_llama.Handler):
    def do_GET(self):
        if not VLLM:
            super().do_GET()
        elif self.path == "/metrics":
            counts = counted(decoder.totals) | {"cached": decoder.totals["cached"]}
            self.begin()
            self.wfile.write("".join(f"vllm:{name}_total {counts[key]}\n" for key, name in COUNTERS.items()).encode())
        else:
            self.answer({"version": "0.35.0", "data": [{"max_model_len": int(toy_llama.flag("--max-model-len"))}]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        chat = " ".join(message["content"] for message in body.get("messages", ()))
        if self.path == "/tokenize":
            self.answer({"tokens": tokenize(body.get("content") or body.get("prompt") or chat)})
        elif self.path == "/detokenize":
            self.answer(dict.fromkeys(("content", "prompt"), toy_llama.text_of(body["tokens"])))
        elif self.path == "/apply-template":
            self.answer({"prompt": chat})
        else:
            with contextlib.suppress(OSError):
                self.complete(body)

    def complete(self, body):
        request = decoder.Request(
            prompt=body["prompt"],
            limit=body["max_tokens" if VLLM else "n_predict"],
            settings=NEUTRAL | body,
            bias={int(token): bias for token, bias in dict(body.get("logit_bias", ())).items()},
            logprobs=bool(body.get("n_probs") or body.get("logprobs") or body.get("prompt_logprobs")),
            use_cache=body.get("cache_prompt", True) and "cache_salt" not in body,
            penalizes_prompt=not VLLM,
        )
        if request.logprobs and "logprobs_raise" in FAULTS:
            self.answer({"error": "IndexError: list index out of range"}, 500)
        elif (request.logprobs and "refuses_logprobs" in FAULTS) or (body.get("min_p") and "refuses_min_p" in FAULTS):
            self.answer({"error": "not supported with speculative decoding"}, 400)
        else:
            self.reply(request, vllm_message if VLLM else llama_message, body["stream"])

    def reply(self, request, message, streamed):
        self.begin()
        with contextlib.closing(decoder.decode(request)) as tokens:
            if not streamed:
                made = list(tokens)
                if "loses_the_tail" in FAULTS and len(made) > 2 and made[-2][2]:
                    del made[-2:]
                self.wfile.write(json.dumps(message(request, made, last=True)).encode())
                return
            for each in tokens:
                self.wfile.write(b"data: %s\n\n" % json.dumps(message(request, [each], last=False)).encode())
        self.wfile.write(b"data: %s\n\n" % json.dumps(message(request, [], last=True)).encode())


if __name__ == "__main__" and "--help" not in sys.argv:
    ThreadingHTTPServer.request_queue_size = 256
    ThreadingHTTPServer(("127.0.0.1", int(toy_llama.flag("--port"))), Handler).serve_forever()
