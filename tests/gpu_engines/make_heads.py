"""Make small EAGLE3, DFlash and DSpark heads for a Llama or Qwen3 target, as OUT/eagle3, OUT/dflash and OUT/dspark."""

import argparse
import json
import random
import time
from itertools import islice
from pathlib import Path

import torch
from continuations import LONGEST_PROMPT, Continuations, bundled_rows, continued, encode, more_prompts
from draft_heads import HEADS, Head, ahead
from torch import Tensor
from torch.nn import functional
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

TARGET_TYPES = ("llama", "qwen3")
LEARNING_RATE = 1.5e-3
WARM_UP_STEPS = 20
TEACHER_TEMPERATURE = 0.5  # below 1, since only the target's first choice is accepted
POSITION_DECAY = 0.7  # a draft counts only if all before it were accepted
ROWS_A_STEP, ANCHORS_A_ROW = 32, 64
KV_CACHE_BYTES = TEXT_BYTES = 12 * 2**30


def gather_text(target, tokenizer, options) -> tuple[Continuations, Continuations]:
    """The continuations to train on, and those of every tenth bundled prompt, which are held out."""
    prompts = [encode(tokenizer, row) for row in bundled_rows()]
    held_out, bundled = prompts[::10], [prompt for index, prompt in enumerate(prompts) if index % 10]
    config, width, size = target.config, LONGEST_PROMPT + options.tokens, target.dtype.itemsize
    row_cache = 2 * config.num_hidden_layers * config.num_key_value_heads * config.head_dim * size * width
    batch = KV_CACHE_BYTES // row_cache if target.device.type == "cuda" else 8
    if not options.seconds:
        batch = 2
    held_out = held_out[: batch // 2]
    most_rows = TEXT_BYTES // (4 * config.hidden_size * size * width)
    waiting, more, parts = held_out + bundled, more_prompts(tokenizer, bundled), []
    deadline = time.monotonic() + options.seconds / 2
    while not parts or (time.monotonic() < deadline and (len(parts) + 1) * batch <= most_rows):
        greedy, waiting = waiting[:batch], waiting[batch:]
        parts.append(continued(target, greedy, list(islice(more, batch - len(greedy))), options.tokens, width))
        torch.cuda.empty_cache()
    text = Continuations.joined(parts)
    return text[len(held_out) :], text[: len(held_out)]


def text_to_memorize(target, tokenizer, options) -> Continuations:
    rows = bundled_rows()[: options.memorize]
    (options.out / "memorized.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    prompts = [encode(tokenizer, row) for row in rows]
    return continued(target, prompts, [], options.tokens, max(map(len, prompts)) + options.tokens)


def feature_scale(text: Continuations) -> Tensor:
    # Not from the first token, whose features are far larger than any other's.
    return text.features[:64, 1:].float().square().mean((0, 1)).add(1e-6).rsqrt()


def loss_of(head: Head, batch: Continuations, length: int, k: int) -> Tensor:
    device = batch.tokens.device
    anchors = batch.starts[:, None] + torch.rand(len(batch), length - k, device=device).argsort()[:, :ANCHORS_A_ROW]
    logits = head(batch.features, batch.tokens, anchors, k)
    teacher = functional.linear(ahead(batch.outputs, anchors, range(k)) / TEACHER_TEMPERATURE, head.unembedding)
    losses = -(teacher.softmax(-1, dtype=torch.float32) * logits.log_softmax(-1, dtype=torch.float32)).sum(-1)
    weights = POSITION_DECAY ** torch.arange(k, device=device)
    return (losses.mean((0, 1)) * weights).sum() / weights.sum()


def train(head: Head, text: Continuations, options) -> int:
    """Returns the number of steps."""
    device = text.tokens.device
    optimizer = torch.optim.AdamW(head.parameters(), betas=(0.9, 0.95), fused=True)
    began, steps = time.monotonic(), 0
    while (left := options.seconds - (time.monotonic() - began)) > 0:
        steps += 1
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(1, steps / WARM_UP_STEPS, 2 * left / options.seconds)
        batch = text[torch.randperm(len(text), device=device)[:ROWS_A_STEP]]
        with torch.autocast(device.type, torch.bfloat16):
            # The engines make a block as long as the k that they are given, so the head must meet every length.
            loss = loss_of(head, batch, options.tokens, random.randint(1, options.k))
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(head.parameters(), 1.0)
        optimizer.step()
    return steps


@torch.no_grad()
def accept_length(head: Head, text: Continuations, length: int, k: int, end_token: int) -> float:
    """As an engine counts it: each step starts where the last one ended, until the reply does."""
    steps = tokens = 0
    for index in range(len(text)):
        row = text[index : index + 1]
        anchors = row.starts[:, None] + torch.arange(length - k, device=row.starts.device)
        with torch.autocast(anchors.device.type, torch.bfloat16):
            drafts = head(row.features, row.tokens, anchors, k).argmax(-1)
        accepted = (drafts == ahead(row.tokens, anchors, range(1, k + 1))).cumprod(-1).sum(-1)[0].tolist()
        reply, at = row.tokens.gather(1, anchors)[0].tolist(), 0
        while at < len(reply) and end_token not in reply[: at + 1]:
            steps, at = steps + 1, at + accepted[at] + 1
        tokens += at
    return tokens / steps if steps else float("nan")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", help="a Hugging Face folder or id")
    parser.add_argument("out", type=Path)
    parser.add_argument("--methods", nargs="+", choices=HEADS, default=list(HEADS))
    parser.add_argument("--seconds", type=float, default=60, help="of training for each head; 0 leaves it untrained")
    parser.add_argument("--k", type=int, default=7, help="the longest draft to train for")
    parser.add_argument("--tokens", type=int, default=256, help="the length of each continuation")
    parser.add_argument("--memorize", type=int, metavar="N", help="learn only N bundled prompts, to test a layout")
    parser.add_argument("--dtype", choices=("bfloat16", "float32"), default="bfloat16", help="the target's")
    options = parser.parse_args()
    if not 0 < options.k < options.tokens:
        parser.error("--k must be at least 1, and less than --tokens")
    if options.seconds < 0 or (options.memorize is not None and options.memorize < 1):
        parser.error("--seconds must be at least 0, and --memorize at least 1")
    if (kind := AutoConfig.from_pretrained(options.target).model_type) not in TARGET_TYPES:
        parser.error(f"{options.target} has model_type {kind}; the heads fit {' and '.join(TARGET_TYPES)}")
    return options


def main() -> None:
    options = parse()
    random.seed(0)
    torch.manual_seed(0)
    torch.backends.cuda.enable_cudnn_sdp(False)  # it builds a plan for each new length, so at every decode step
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = AutoTokenizer.from_pretrained(options.target)
    target = AutoModelForCausalLM.from_pretrained(options.target, dtype=getattr(torch, options.dtype)).to(device)
    options.out.mkdir(parents=True, exist_ok=True)
    if options.memorize:
        text = trial = text_to_memorize(target, tokenizer, options)
    else:
        text, trial = gather_text(target, tokenizer, options)
    print(f"{len(text)} continuations of {options.tokens} tokens, on {device}", flush=True)
    for method in options.methods:
        head = HEADS[method](target, len(tokenizer) - 1, feature_scale(text)).to(device)
        steps = train(head, text, options)
        head.save(options.out / method, options.k)
        lengths = ", ".join(
            f"{accept_length(head, trial, options.tokens, k, tokenizer.eos_token_id):.2f} at k = {k}"
            for k in sorted({min(3, options.k), options.k})
        )
        prompts = f"{len(trial)} {'memorized' if options.memorize else 'held-out'} prompts"
        print(f"{method}: {steps} steps; accept length on {prompts}: {lengths}", flush=True)


if __name__ == "__main__":
    main()
