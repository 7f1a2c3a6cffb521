"""A model in miniature. It copies what followed the same three tokens before, and otherwise writes on and on."""

import json
import math
import random
import re
from array import array
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from specconform._evidence.batches import Sampling
from specconform.engines.client import CompletionRequest, Top

THINKING_TOKENS = 600
END, THINK, THOUGHT = 1, 2, 3
_MARKERS = {END: "<|end|>", THINK: "<think>", THOUGHT: "</think>"}
_PIECE = re.compile(r"<\|end\|>|</?think>| ?[A-Za-z]{1,9}|\s+|.", re.DOTALL)
_FIRST_PIECE, _FIRST_MADE_UP, _MADE_UP = 300, 100_000, 20_011
_NEAR_TIE_EVERY = 150  # made-up tokens; there the speculative server takes the runner-up
_CHANCES = (0.99, 0.006, 0.003, 0.001), (0.64, 0.24, 0.09, 0.03), (0.442, 0.438, 0.09, 0.03)
_SURE, _UNSURE, _NEAR_TIE = (tuple(map(math.log, each)) for each in _CHANCES)
_UNLISTED = -25.0
_MATCHED = 3


class Vocabulary:
    def __init__(self) -> None:
        self._pieces = dict(_MARKERS)
        self._ids = {piece: token for token, piece in _MARKERS.items()}

    def encode(self, text: str) -> list[int]:
        pieces = _PIECE.findall(text)
        for piece in (piece for piece in dict.fromkeys(pieces) if piece not in self._ids):
            token = self._ids.setdefault(piece, _FIRST_PIECE + len(self._ids))
            self._pieces[token] = piece
        return [self._ids[piece] for piece in pieces]

    def decode(self, tokens: Sequence[int]) -> str:
        return "".join([self._pieces.get(token) or f" w{token}" for token in tokens])


def rendered(messages: Sequence[Mapping[str, Any]], tools: object, *, thinking: bool) -> str:
    """The chat template."""
    turns = [f"tools: {json.dumps(tools)}<|end|>"] if tools else []
    for message in messages:
        calls = "".join(call["function"]["arguments"] for call in message.get("tool_calls") or ())
        turns.append(f"{message['role']}: {text_of(message)}{calls}<|end|>")
    return "".join(turns) + "assistant:" + "<think>" * thinking


def text_of(message: Mapping[str, Any]) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


class Context:
    """A prompt, and what has been written after it."""

    def __init__(self, tokens: Sequence[int]) -> None:
        self._tokens = array("I", tokens)
        self._source = self._find()  # the place that is being copied
        self._thought_since = _open_thought(self._tokens)

    def _find(self) -> int | None:
        data, width = self._tokens.tobytes(), self._tokens.itemsize
        at = data.rfind(data[-_MATCHED * width :], 0, len(data) - width)
        return at // width + _MATCHED if at >= 0 and not at % width else None

    def ranked(self) -> tuple[tuple[int, ...], tuple[float, ...]]:
        """The likeliest next tokens, and their logprobs."""
        place = len(self._tokens)
        word = _FIRST_MADE_UP + place * 4 % _MADE_UP
        if self._thought_since is not None and place - self._thought_since > THINKING_TOKENS:
            return (THOUGHT, word, word + 1, word + 2), _SURE
        if self._source is not None and self._thought_since is None:
            return (self._tokens[self._source], word, word + 1, word + 2), _SURE
        return (word, word + 1, word + 2, word + 3), _UNSURE if place % _NEAR_TIE_EVERY else _NEAR_TIE

    def made_up(self, count: int, *, speculative: bool) -> list[int] | None:
        """The next tokens at once, as `ranked` would give them, unless one is copied or ends the thinking."""
        start, thinking = len(self._tokens), self._thought_since
        if self._source is not None if thinking is None else start + count - thinking > THINKING_TOKENS:
            return None
        places = np.arange(start, start + count)
        return list((_FIRST_MADE_UP + places * 4 % _MADE_UP + speculative * (places % _NEAR_TIE_EVERY == 0)).tolist())

    def add(self, token: int) -> None:
        copied = self._source is not None and self._tokens[self._source] == token
        self._tokens.append(token)
        if copied and self._source is not None:
            self._source += 1
        else:
            self._source = None if token >= _FIRST_MADE_UP else self._find()
        if token in (THINK, THOUGHT):
            self._thought_since = len(self._tokens) if token == THINK else None


def _open_thought(tokens: "array[int]") -> int | None:
    latest = tokens[-THINKING_TOKENS - 2 :].tolist()[::-1]
    marker = next((token for token in latest if token in _MARKERS), None)
    return len(tokens) - latest.index(THINK) if marker == THINK else None


def write(
    request: CompletionRequest, limit: int, luck: random.Random, vocabulary: Vocabulary, *, speculative: bool
) -> tuple[list[int], list[Top]]:
    """The tokens, and their logprobs if they are asked for. `luck` stands in for a seed that is left out."""
    context, counts, sampling = Context(request.prompt), Counter[int](), request.sampling
    rng = random.Random(sampling.seed) if sampling and "seed" not in sampling.unset else luck
    written, tops, plain = list[int](), list[Top](), not (request.logprobs or request.stop or sampling)
    while len(written) < limit:
        if plain and (rest := context.made_up(limit - len(written), speculative=speculative)):
            return written + rest, tops
        tokens, logprobs = context.ranked()
        token = tokens[speculative and logprobs is _NEAR_TIE]
        if sampling:
            token = _sampled(dict(zip(tokens, logprobs, strict=True)), sampling, counts, rng)
            counts[token] += 1
        written.append(token)
        tops += [dict(zip(tokens, logprobs, strict=True))] if request.logprobs else []
        if (token == END and not request.ignore_eos) or (sampling and token in sampling.stop_tokens):
            break
        if request.stop and any(stop in vocabulary.decode(written) for stop in request.stop):
            break
        context.add(token)
    return written, tops


def scores(prompt: Sequence[int], count: int) -> Iterator[Top]:
    """The logprobs at each of the prompt's last tokens."""
    context = Context(prompt[:-count])
    for token in prompt[-count:]:
        yield {token: _UNLISTED} | dict(zip(*context.ranked(), strict=True))
        context.add(token)


def _sampled(logits: Top, sampling: Sampling, written: Counter[int], rng: random.Random) -> int:
    for token, bias in sampling.bias:
        logits[token] = logits.get(token, _UNLISTED) + bias
    for token in logits.keys() & written.keys():
        logits[token] -= sampling.frequency_penalty * written[token] + sampling.presence_penalty
    allowed = logits.keys() - ({END, *sampling.stop_tokens} if written.total() < sampling.min_tokens else ())
    ranked = sorted(allowed, key=lambda token: -logits[token])[: sampling.top_k or None]
    if not sampling.temperature or sampling.min_p or sampling.top_p < 1:
        return ranked[0]
    weights = [math.exp((logits[token] - logits[ranked[0]]) / sampling.temperature) for token in ranked]
    return rng.choices(ranked, weights)[0]
