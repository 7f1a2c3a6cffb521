"""The toy model, taught to copy, behind a sampler, a prefix cache and a drafter. FAULT lists what is wrong with them.

ENGINE_FAULT does the same for both arms. `decoder_server.py` serves it.
"""

import itertools
import json
import math
import os
import random
import threading
import time
from collections import Counter, deque
from dataclasses import dataclass, field

import toy_llama

FAULTS = {*os.environ.get("FAULT", "").split(), *os.environ.get("ENGINE_FAULT", "").split()}
CONFIG = json.loads(toy_llama.flag("--speculative-config", default="{}"))
K = CONFIG.get("num_speculative_tokens", toy_llama.K)
LOOKS_UP = "ngram" in CONFIG.get("method", toy_llama.flag("--spec-type", default=""))
COPY_LEAD = 3
IDENTIFIERS = toy_llama.VOCABULARY  # the ids from here on are of words that look like one
GARBAGE = 7
NEUTRAL_AT_ZERO = ("temperature", "top_k", "min_p", "frequency_penalty", "presence_penalty", "seed")
BLOCK = 1 if "finer_cache" in FAULTS else 4

numbers, copies = itertools.count(), itertools.count()
running = {}
cache = deque(maxlen=64)
past = {"prompts": set(), "last_length": 0, "cancelled": False, "greedy": False}
totals = Counter()
hoard = []
counting = threading.Lock()


@dataclass
class Request:
    prompt: list
    limit: int
    given: dict  # the body
    bias: dict
    logprobs: bool
    use_cache: bool
    penalizes_prompt: bool
    tokens: list = field(default_factory=list)
    counts: Counter = field(default_factory=Counter)
    cached: int = 0
    number: int = field(default_factory=lambda: next(numbers))

    def __post_init__(self):
        self.settings = dict.fromkeys(NEUTRAL_AT_ZERO, 0) | {"top_p": 1} | self.given


def copied(context, match):
    """What followed the last tokens when they came before."""
    tail = context[-match:]
    for end in range(len(context) - 1, max(match - 1, len(context) - 64), -1):
        if context[end - 1] == tail[-1] and context[end - match : end] == tail:
            return context[end]
    return None


def logprobs(context, way):
    """Best first."""
    logits = dict(toy_llama.top_logprobs(context, way))
    if (copy := copied(context, 1)) is not None:
        logits[copy] = max(logits.values()) + COPY_LEAD
    norm = math.log(sum(map(math.exp, logits.values())))
    return sorted(((token, logit - norm) for token, logit in logits.items()), key=lambda entry: -entry[1])


def choose(request, top, place, luck):
    """`place` counts the tokens that this step has given already."""

    def heeded(name):
        return f"ignores_{name}" not in FAULTS and not (place and f"{name}_skips_runs" in FAULTS)

    settings, logits = request.settings, dict(top)
    for token, bias in request.bias.items():
        if heeded("ban" if bias < 0 else "bias"):
            logits[token] = logits.get(token, -20) + bias
    counted = request.tokens[: len(request.tokens) - place] if "stale_penalty" in FAULTS else request.tokens
    if heeded("penalty") and (settings["frequency_penalty"] or settings["presence_penalty"]):
        for token, count in Counter(request.prompt * request.penalizes_prompt + counted).items():
            if token in logits:
                logits[token] -= count * settings["frequency_penalty"] + settings["presence_penalty"]
    ranked = sorted(logits, key=logits.get, reverse=True)
    if not settings["temperature"] or (request.tokens and "samples_greedily" in FAULTS):
        return ranked[0]
    temperature = 0.2 if place and "temperature_skips_runs" in FAULTS else settings["temperature"]
    weights = [math.exp((logits[token] - logits[ranked[0]]) / temperature) for token in ranked]
    kept = settings["top_k"] if heeded("top_k") and settings["top_k"] else len(ranked)
    if heeded("min_p"):
        kept = min(kept, sum(weight >= settings["min_p"] for weight in weights))
    if heeded("top_p"):
        kept = min(kept, 1 + sum(mass < settings["top_p"] * sum(weights) for mass in itertools.accumulate(weights)))
    return luck.choices(ranked[:kept], weights[:kept])[0]


def draft_length(request):
    context = request.prompt + request.tokens
    off = {
        "never_drafts": True,
        "stops_drafting": request.number > 8,
        "short_drafter_context": len(context) > 300,
        "needs_the_cache": not request.use_cache,
        "plain_when_sampled": request.settings["temperature"],
        "plain_with_logprobs": request.logprobs,
    }
    if any(off.get(fault) for fault in FAULTS) or (LOOKS_UP and copied(context, 3) is None):
        return 0
    k = K - 1 if "k_too_small" in FAULTS else 2 * K if "k_too_large" in FAULTS else K
    return k if "counts_past_the_limit" in FAULTS else min(k, request.limit - len(request.tokens) - 1)


def draft(request, top, seen):
    context = request.prompt + request.tokens
    wrong = {
        "collapses_under_load": len(running) > 1,
        "collapses_on_a_hit": request.cached > len(request.prompt) / 2,
        "acceptance_decays": random.random() < request.number / 100,
    }
    if any(wrong.get(fault) for fault in FAULTS):
        return None
    if LOOKS_UP:
        return copied(context, 3)
    knows = (seen and "remembers" in FAULTS) or random.Random(repr(context[-9:])).random() < toy_llama.ACCEPT
    return top[0][0] if knows else top[1][0]


def spoiled(request, token, before):
    """Whether this token comes out as garbage."""
    length, made = len(request.prompt), len(request.tokens)
    mixed = len(set(running.copy().values())) > 1
    wrong = {
        "garbage_at_k_plus_one": length == K + 1,
        "garbage_at_k_five": K == 5 and made == 5,
        "garbage_late": made == 80,
        "nan_logits": True,
        "alters_copies": made and token >= IDENTIFIERS and mixed and next(copies) % 100 == 0,
        "wrong_on_a_hit": request.use_cache and before["seen"] and made == 4 and "seed" not in request.given,
        "wrong_on_later_turns": before["continues"] and made == 4,
        "wrong_after_longer": before["last_length"] > length + 5 and before["seen"] and made == 4,
        "wrong_after_cancel": before["cancelled"] and made == 4,
    }
    return made and any(wrong.get(fault) for fault in FAULTS)


def shared_prefix(one, other):
    return sum(itertools.takewhile(bool, map(int.__eq__, one, other)))


def begin(request):
    """Looks the prompt up in the cache, and returns what earlier requests have left behind."""
    prompt, held = request.prompt, list(cache) if request.use_cache else []
    shared = max((shared_prefix(prompt[:-1], entry) for _, entry in held), default=0)
    request.cached = 0 if "loses_reuse" in FAULTS else shared // BLOCK * BLOCK
    before = past | {
        "seen": tuple(prompt) in past["prompts"],
        "continues": any(len(entry) > asked + 1 and prompt[: len(entry)] == entry for asked, entry in held),
    }
    greedy = not request.settings["temperature"]
    past["prompts"].add(tuple(prompt))
    past.update(last_length=len(prompt), greedy=past["greedy"] or greedy)
    if "leaks" in FAULTS:
        hoard.append(b"x" * 2**21)
    return before


def step_seconds(request, before):
    slower = {
        "compiles_at_first": 200 * (request.number == 0),
        "warms_only_sampling": 200 * (not before["greedy"] and not request.settings["temperature"]),
        "slows_down": request.number / 12,
    }
    return toy_llama.STEP * (1 + sum(slower.get(fault, 0) for fault in FAULTS))


def decode(request):
    """Yields each token with its logprobs, and whether it came from a draft."""
    before, luck = begin(request), random.Random(request.settings["seed"])
    running[request.number] = len(request.prompt)
    try:
        while len(request.tokens) < request.limit:
            time.sleep(step_seconds(request, before))
            yield from step(request, before, luck)
    except GeneratorExit:
        past["cancelled"] = True
        raise
    finally:
        del running[request.number]
        cache.append((len(request.prompt), request.prompt + request.tokens))
        with counting:
            totals.update(request.counts, cached=request.cached)


def step(request, before, luck):
    proposed = draft_length(request) if request.tokens else 0
    request.counts.update(steps=proposed > 0, proposed=proposed)
    way = "draft" if proposed else "batch" if len(running) > 1 else "alone" if request.use_cache else "prompt"
    for place in range(proposed + 1):
        if len(request.tokens) == request.limit:
            request.counts["accepted"] += proposed - place
            return
        top = logprobs(request.prompt + request.tokens, way)
        token = choose(request, top, place, luck)
        drafted = draft(request, top, before["seen"]) if place < proposed else None
        if drafted and request.settings["temperature"] and "trusts_drafts" in FAULTS:
            token = drafted
        accepted = token == drafted or (place < proposed and "nan_logits" in FAULTS)
        request.counts["accepted"] += accepted
        request.tokens.append(GARBAGE if spoiled(request, token, before) else token)
        yield request.tokens[-1], top, accepted
        if not accepted:
            return
