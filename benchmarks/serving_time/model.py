"""A thinking model in miniature. It copies what followed the same three tokens before, and otherwise makes up words."""

import itertools
import json
import math
import random
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

VOCABULARY = 248_320
THINKING_TOKENS = 600
ANSWER_TOKENS = 400  # of an answer that is not copied
_NOISE = 0.06  # in the runner-up's logit, unless a token is decoded alone and without a draft
_PIECE = re.compile(r"<\|\w+\|>|</?think>|</?tool_call>| ?[A-Za-z]{1,9}|\n+|.", re.DOTALL)
_pieces: dict[int, str] = {}

Body = dict[str, Any]
Top = list[tuple[int, float]]  # likeliest first


def _id(piece: str) -> int:
    token = 300 + zlib.crc32(piece.encode()) % (VOCABULARY - 1000)
    while _pieces.setdefault(token, piece) != piece:
        token += 1
    return token


def tokenize(text: str) -> list[int]:
    return [_id(piece) for piece in _PIECE.findall(text)]


def spell(tokens: Sequence[int]) -> str:
    return "".join(_pieces.get(token, " unknown") for token in tokens)


END, THINK, THOUGHT, CALL, CALLED = tokenize("<|im_end|><think></think><tool_call></tool_call>")
_WORDS = [_id(" " + "".join(letters)) for letters in itertools.product("bdgklmnprst", "aeiou", "bdgklmnrstxz", "aeiou")]


def text_of(content: Any) -> str:
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or ())


def render(body: Body) -> list[int]:
    """The chat template, which opens a think block unless it is told not to."""
    turns = [("system", json.dumps(body["tools"]))] if body.get("tools") else []
    for message in body["messages"]:
        calls = (f"<tool_call>{call['function']['arguments']}</tool_call>" for call in message.get("tool_calls") or ())
        turns.append((message["role"], text_of(message.get("content")) + "".join(calls)))
    thinks = (body.get("chat_template_kwargs") or {}).get("enable_thinking", body.get("reasoning_effort") != "none")
    text = "".join(f"<|im_start|>{role}\n{content}<|im_end|>\n" for role, content in turns)
    return tokenize(f"{text}<|im_start|>assistant\n<think>" + ("\n" if thinks else "\n\n</think>\n\n"))


class Context:
    """A prompt, and all that has been written after it."""

    def __init__(self, tokens: Sequence[int]) -> None:
        self.tokens: list[int] = []
        self._followers: dict[tuple[int, ...], int] = {}
        self._mark = END, 0  # the latest of END, THINK and THOUGHT, and its place
        for token in tokens:
            self.add(token)

    def add(self, token: int) -> None:
        self._followers[tuple(self.tokens[-3:])] = token
        if token in (END, THINK, THOUGHT):
            self._mark = token, len(self.tokens)
        self.tokens.append(token)

    @property
    def thinking(self) -> bool:
        return self._mark[0] == THINK

    @property
    def since_mark(self) -> int:
        return len(self.tokens) - self._mark[1]

    def certain(self) -> int | None:
        """The next token, if it is not made up."""
        if self.thinking:
            return THOUGHT if self.since_mark > THINKING_TOKENS else None
        ends = self._mark[0] == THOUGHT and self.since_mark > ANSWER_TOKENS
        return END if ends else self._followers.get(tuple(self.tokens[-3:]))

    def luck(self, purpose: int) -> float:
        return hash((*self.tokens[-3:], len(self.tokens), purpose)) % 9973 / 9973

    def logits(self, way: int, count: int) -> Top:
        """`way` numbers how they were computed; 0 is without noise."""
        first, gap = int(self.luck(-1) * len(_WORDS)), 3 * self.luck(-2) + _NOISE * (2 * self.luck(way) - 1) * bool(way)
        levels = [0, -gap, *(-3.2 - rank for rank in range(count - 2))]
        made_up = [(_WORDS[(first + 17 * rank) % len(_WORDS)], level) for rank, level in enumerate(levels)]
        if (token := self.certain()) is not None:
            made_up = [(token, 5), *(entry for entry in made_up if entry[0] != token)]
        return sorted(made_up, key=lambda entry: -entry[1])

    def logprobs(self, way: int) -> Top:
        logits = self.logits(way, 20)[:20]
        norm = math.log(sum(math.exp(logit) for _, logit in logits))
        return [(token, logit - norm) for token, logit in logits]


def pick(context: Context, way: int, body: Body, written: Counter[int], rng: random.Random) -> int:
    """The next token under the request's sampling settings."""
    temperature = body.get("temperature", 1)
    logits = dict(context.logits(way, 20 if temperature else 4))
    if (budget := body.get("thinking_token_budget")) is not None and context.thinking and context.since_mark > budget:
        return THOUGHT
    if (penalty := body.get("repetition_penalty", 1)) != 1:
        seen = set(context.tokens)  # real logits lie well above zero
        logits = {token: (logit + 15) / penalty - 15 if token in seen else logit for token, logit in logits.items()}
    for token, bias in (body.get("logit_bias") or {}).items():
        logits[int(token)] = logits.get(int(token), -25) + bias
    for token in logits.keys() & written.keys():
        logits[token] -= body.get("frequency_penalty", 0) * written[token] + body.get("presence_penalty", 0)
    ending = [END, *(body.get("stop_token_ids") or ())] if written.total() < body.get("min_tokens", 0) else []
    phrases = (tokenize(space + each.lstrip()) for each in body.get("bad_words") or () for space in ("", " "))
    banned = [
        *ending,
        *(last for *start, last in phrases if context.tokens[len(context.tokens) - len(start) :] == start),
    ]
    if allowed := body.get("allowed_token_ids"):
        logits = {token: logits.get(token, -25) for token in allowed}
    ranked = sorted((entry for entry in logits.items() if entry[0] not in banned), key=lambda entry: -entry[1])
    if not temperature:
        return ranked[0][0]
    weights = [math.exp((logit - ranked[0][1]) / temperature) for _, logit in ranked]
    weights = [weight for weight in weights[: max(body.get("top_k") or 0, 0) or None] if weight >= body.get("min_p", 0)]
    before = itertools.accumulate(weights, initial=0)
    weights = [w for w, mass in zip(weights, before, strict=False) if mass < body.get("top_p", 1) * sum(weights)]
    return rng.choices(ranked[: len(weights)], weights)[0][0]


def answer(body: Body) -> Iterator[int] | None:
    """What follows the thinking in a chat that has shown its answer, or constrains it."""
    earlier = [message for message in body.get("messages", ()) if message["role"] == "assistant"]
    text = text_of(earlier[0].get("content")) if earlier else ""
    constraint, shape = body.get("structured_outputs") or {}, body.get("response_format") or {}
    if body.get("tools") and body.get("tool_choice") != "none":
        made = [json.loads(call["function"]["arguments"]) for each in earlier for call in each.get("tool_calls") or ()]
        schema = body["tools"][0]["function"].get("parameters", {})
        text = "".join(f"<tool_call>{_json(schema, each)}</tool_call>" for each in made or [{}])
    elif shape.get("type", "text") != "text" or "json" in constraint:
        wanted = json.JSONDecoder().raw_decode(text)[0] if text.startswith("{") else {}
        text = _json(constraint.get("json") or shape.get("json_schema", {}).get("schema", {}), wanted)
    elif "choice" in constraint:
        text = constraint["choice"][0]
    return iter([*tokenize(text), END]) if text else None


def _json(schema: Body, wanted: Any) -> str:
    return json.dumps(_nearest(schema, wanted), ensure_ascii=False)


def _nearest(schema: Body, wanted: Any) -> Any:
    """The value nearest to the wanted one that the schema allows."""
    if "enum" in schema:
        return wanted if wanted in schema["enum"] else schema["enum"][0]
    if "properties" in schema:
        return {key: _nearest(part, (wanted or {}).get(key)) for key, part in schema["properties"].items()}
    if "maxItems" in schema:
        items = itertools.islice(itertools.cycle(wanted or [None]), schema["maxItems"])
        return [_nearest(schema["items"], item) for item in items]
    defaults = {"string": "text", "boolean": True, "array": []}
    return defaults.get(str(schema.get("type")), 1) if wanted is None else wanted
