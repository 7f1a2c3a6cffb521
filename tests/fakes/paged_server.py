"""Serves `decoder.py` as vLLM serves a hybrid model: a KV cache of limited size, state at block boundaries, sleep mode.

Like vLLM with MTP, it computes the last matching block again. With KEEPS_LAST_BLOCK, it does not.
"""

import os
import sys
import time
import urllib.parse
from http.server import ThreadingHTTPServer

import decoder
import decoder_server
import toy_llama
from decoder import FAULTS

BLOCK, POOL, CHUNK = (
    int(os.environ.get(name, default)) for name, default in (("BLOCK", 48), ("POOL", 0), ("CHUNK", 96))
)
DROPPED = bool(decoder.K) and "KEEPS_LAST_BLOCK" not in os.environ
LONG = 200
PATIENCE = 0.5  # seconds for which a long prompt waits for company, as a real one's prefill would

blocks = {}  # by the tokens up to a boundary: whether its state is right
in_flight = {}
marks = set()  # what has happened to the server
begin, step, draft, spoiled = decoder.begin, decoder.step, decoder.draft, decoder.spoiled


def held():
    return sum(len(each.prompt) + len(each.tokens) for each in in_flight.copy().values())


def begin_on_blocks(request):
    before, prompt = begin(request), tuple(request.prompt)
    ends = [end for end in range(BLOCK, len(prompt), BLOCK) if request.use_cache and prompt[:end] in blocks]
    request.cached = max([0, *ends[: len(ends) - DROPPED]])
    request.poisoned = not blocks.get(prompt[: request.cached], True)
    request.preempted, request.accompanied = False, False
    for end in range(BLOCK, len(prompt) + 1, BLOCK):
        blocks.setdefault(prompt[:end], True)
    in_flight[request.number] = request
    return before


def wait_for_company(request):
    """So that requests which are sent together overlap, however busy the machine is."""
    deadline = time.monotonic() + PATIENCE
    wanted = int(os.environ.get("COMPANY", 1)) if len(request.prompt) > LONG and request.given["stream"] else 1
    while len(in_flight) < wanted and time.monotonic() < deadline:
        time.sleep(0.002)


def step_on_blocks(request, before, luck):
    if not request.tokens:
        wait_for_company(request)
        long = [each for each in in_flight.copy().values() if len(each.prompt) > LONG]
        for each in long if len(long) > 1 else ():
            each.accompanied = True
            marks.add("accompanied")
    if POOL and held() > POOL and not request.preempted:
        request.preempted = True
        marks.add("preempted")
        decoder.totals["preemptions"] += 1
        if "dies_when_full" in FAULTS:
            os._exit(1)
        if "ends_when_preempted" in FAULTS:
            request.limit = len(request.tokens) + 1
    for place, made in enumerate(step(request, before, luck)):
        if len(text := (*request.prompt, *request.tokens[:-1])) % BLOCK == 0:
            blocks.setdefault(text, f"wrong_state_at_{place}" not in FAULTS)
        yield made


def draft_under_pressure(request, top, seen):
    wrong = {
        "collapses_when_long_together": request.accompanied,
        "collapses_past_a_chunk": len(request.prompt) == CHUNK + 1,
        "collapses_for_good_when_full": "preempted" in marks,
        "collapses_for_good_when_long_together": "accompanied" in marks,
        "forgets_the_drafter": "reloaded" in marks,
    }
    return None if any(wrong.get(fault) for fault in FAULTS) else draft(request, top, seen)


def spoiled_by_state(request, token, before):
    wrong = {"wrong_when_preempted": request.preempted, "wrong_after_waking": "slept" in marks}
    faulty = request.poisoned or any(wrong.get(fault) for fault in FAULTS)
    return (faulty and len(request.tokens) % 8 == 2) or spoiled(request, token, before)


class Handler(decoder_server.Handler):
    def do_GET(self):
        super().do_GET()
        if self.path == "/metrics":
            pool = f',kv_cache_size_tokens="{POOL}"' if POOL else ""
            self.wfile.write(f'vllm:cache_config_info{{block_size="{BLOCK}"{pool}}} 1\n'.encode())
            self.wfile.write(f"vllm:num_preemptions_total {decoder.totals['preemptions']}\n".encode())

    def do_POST(self):
        route = urllib.parse.urlsplit(self.path).path
        if route not in ("/reset_prefix_cache", "/sleep", "/wake_up", "/collective_rpc"):
            super().do_POST()
            return
        self.rfile.read(int(self.headers["Content-Length"]))
        print("state change:", self.path, flush=True)
        blocks.clear()
        marks.add({"/sleep": "slept", "/collective_rpc": "reloaded"}.get(route))
        if route == "/wake_up" and "leaks_on_waking" in FAULTS:
            decoder.hoard.append(b"x" * 2**23)
        if route == "/sleep" and "dies_asleep" in FAULTS:
            os._exit(1)
        self.answer({}, 404 if route == "/reset_prefix_cache" and "refuses_reset" in FAULTS else 200)

    def reply(self, request, message, streamed):
        try:
            super().reply(request, message, streamed)
        finally:
            in_flight.pop(request.number, None)


if __name__ == "__main__":
    decoder.begin, decoder.step = begin_on_blocks, step_on_blocks
    decoder.draft, decoder.spoiled = draft_under_pressure, spoiled_by_state
    print(f"Chunked prefill is enabled with max_num_batched_tokens={CHUNK}.", file=sys.stderr, flush=True)
    ThreadingHTTPServer.request_queue_size = 256
    ThreadingHTTPServer(("127.0.0.1", int(toy_llama.flag("--port"))), Handler).serve_forever()
