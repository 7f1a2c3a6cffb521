"""What a head learns from: the target's greedy continuations, with its hidden states."""

import json
import random
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from draft_heads import feature_layers
from torch import Tensor

DATASETS = Path(__file__).resolve().parents[2] / "datasets"
LONGEST_PROMPT = 128
SAMPLED_OPENING = 12
QUESTIONS = (
    "Explain {} and how it relates to {}.",
    "Give me practical advice about {} and {}.",
    "Write a short story about {} and {}.",
    "Write a Python function that computes the {} of a {}.",
    "Make up a maths problem about {} and {}, and solve it step by step.",
)


@dataclass
class Continuations:
    """Rows of a prompt, its continuation, and padding."""

    tokens: Tensor
    starts: Tensor  # where each continuation begins
    features: Tensor  # what a head reads
    outputs: Tensor  # what the target's own logits are made from

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, rows) -> "Continuations":
        return Continuations(*(values[rows] for values in vars(self).values()))

    @staticmethod
    def joined(parts: list["Continuations"]) -> "Continuations":
        return Continuations(*map(torch.cat, zip(*(vars(part).values() for part in parts), strict=True)))


def bundled_rows() -> list[dict]:
    files = sorted(DATASETS.glob("bundled-*.jsonl"))
    if not files:
        raise SystemExit(f"{DATASETS} has no bundled prompts: run this script from a checkout")
    return [json.loads(line) for file in files for line in file.read_text().splitlines()]


def encode(tokenizer, row: dict) -> list[int]:
    if "text" in row:
        return tokenizer.encode(row["text"])[-LONGEST_PROMPT:]
    messages = row.get("messages") or [{"role": "user", "content": row["prompt"]}]
    text = tokenizer.apply_chat_template(messages, tools=row.get("tools"), add_generation_prompt=True, tokenize=False)
    return tokenizer.encode(text, add_special_tokens=False)[-LONGEST_PROMPT:]


def to_copy(words: list[str]) -> dict:
    if random.random() < 0.5:
        return {"text": " ".join(words * 3 + words[:1])}
    asked = {"role": "user", "content": "Say it again."}
    return {"messages": [*[asked, {"role": "assistant", "content": " ".join(words)}] * 2, asked]}


def more_prompts(tokenizer, bundled: list[list[int]]) -> Iterator[list[int]]:
    """Without end: bundled prompts again, questions about random words, words to copy, and pieces of Python's library.

    Several checks count on drafts being accepted where the model copies words.
    """
    pieces = tokenizer.batch_decode([[token] for token in range(min(len(tokenizer), 20_000))])
    words = [piece[1:] for piece in pieces if len(piece) > 5 and piece[0] == " " and piece[1:].isalpha()]
    library = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    code = "".join(file.read_text(errors="ignore") for file in library)
    while True:
        yield random.choice(bundled)
        yield encode(tokenizer, {"prompt": random.choice(QUESTIONS).format(*random.sample(words, 2))})
        yield encode(tokenizer, to_copy(random.sample(words, random.randint(4, 24))))
        at = random.randrange(len(code) - 300)
        yield encode(tokenizer, {"text": code[at : at + 300]})


@torch.no_grad()
def generate(target, prompts: list[list[int]], length: int, sampled: Tensor) -> Tensor:
    """`length` tokens for each prompt, past the end of its reply. Rows in `sampled` open at random, to differ."""
    width = max(map(len, prompts))
    tokens = torch.tensor([[0] * (width - len(prompt)) + prompt for prompt in prompts], device=target.device)
    lengths = torch.tensor([len(prompt) for prompt in prompts], device=target.device)
    positions = torch.arange(width + length, device=target.device) - (width - lengths[:, None])
    cache, chosen = None, []
    for step in range(length):
        end = width + step
        result = target(
            tokens,
            attention_mask=positions[:, :end] >= 0,
            position_ids=positions[:, end - tokens.shape[1] : end].clamp(min=0),
            past_key_values=cache,
            use_cache=True,
            logits_to_keep=1,
        )
        cache, logits = result.past_key_values, result.logits[:, -1]
        tokens = logits.argmax(-1, keepdim=True)
        if step < SAMPLED_OPENING:
            tokens = torch.where(sampled[:, None], logits.float().softmax(-1).multinomial(1), tokens)
        chosen.append(tokens)
    return torch.cat(chosen, 1)


@torch.no_grad()
def continued(target, greedy: list[list[int]], varied: list[list[int]], length: int, width: int) -> Continuations:
    prompts = greedy + varied
    sampled = torch.arange(len(prompts), device=target.device) >= len(greedy)
    replies = generate(target, prompts, length, sampled).tolist()
    rows = [prompt + reply for prompt, reply in zip(prompts, replies, strict=True)]
    tokens = torch.tensor([row + [0] * (width - len(row)) for row in rows], device=target.device)
    features, outputs = [], []
    for part in tokens.split(128):
        result = target.base_model(part, output_hidden_states=True, use_cache=False)
        features.append(torch.cat([result.hidden_states[layer] for layer in feature_layers(target.config)], -1))
        outputs.append(result.last_hidden_state)
    starts = torch.tensor([len(prompt) for prompt in prompts], device=target.device)
    return Continuations(tokens, starts, torch.cat(features), torch.cat(outputs))
