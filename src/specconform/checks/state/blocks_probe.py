"""Makes replies cross a cache block's boundary at each offset of a draft, and then builds on those blocks.

A hybrid model keeps its recurrent state only at the boundaries, which are hundreds of tokens apart. One that falls
inside an accepted run needs the state after just that many of the run's tokens.
"""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace

from specconform._probing import encoding
from specconform._probing.job import Job
from specconform._probing.session import Session
from specconform._prompts import Prompt
from specconform.checks._shared import copy_prompts
from specconform.checks._shared.batches import BatchSender, request_of
from specconform.checks.state import evidence as kinds
from specconform.checks.state.evidence import Blocks
from specconform.checks.state.settings import BOUNDARY_TOKENS, PROMPT_SALT, STEPS_CROSSED
from specconform.engines.client import CompletionRequest

_WORDS, _FEWEST_KEYS, _MOST_KEYS = 100, 8, 14
_QUESTION_TOKENS = 24
_MOST_CROSSINGS = 16
_FILLER_TOKENS = 1024


@dataclass(frozen=True)
class _Crossing:
    request: CompletionRequest  # its reply copies a list of keys
    question: str  # for the same keys once more


def cross(session: Session, job: Job, length: int) -> Blocks | None:
    """None where blocks are single tokens, so that every later turn reuses what speculation wrote."""
    block, step = session.client.cache_block(session.settings), job.case.k + 1
    if block == 1:
        return None
    if not session.layout.prefix_cache:
        return Blocks(left_out="prefix caching is off")
    steps = max(1, min(job.sizes.of(STEPS_CROSSED), _MOST_CROSSINGS // step))
    # A reply that starts this far before the boundary has it at one offset of a verify step, if all is accepted.
    distances = range(1, steps * step + 1)
    room = encoding.room(session.settings.context, _QUESTION_TOKENS + length)
    written = max(length, distances[-1] + step + 1)
    wanted = max(min(job.sizes.of(BOUNDARY_TOKENS), room // 3), 4 * written)
    boundary = block * math.ceil(wanted / block)
    if boundary + written > room:
        return Blocks(left_out=f"the context is too short for blocks of {block:,} tokens")
    sender, crossings = BatchSender(session), _crossings(session, job, "short", boundary, distances, written)
    batch = sender.send(kinds.CROSSING, [each.request for each in crossings], len(crossings))
    replies = [answer.tokens for answer in batch.answers]
    starts = _build_on(sender, crossings, replies, boundary, boundary + step, length, insist=False)
    blocks = Blocks(batches=sender.done, written_from=starts, drafts=batch.drafts)
    if blocks.reused(block):
        return blocks
    # For a drafter that reads hidden states, the last matching block is computed again. So the reply needs one more.
    end = boundary + block + step
    if end + step > room:
        why = f"the context is too short for a reply that outlasts a block of {block:,} tokens"
        return blocks.model_copy(update={"left_out": why})
    distances = distances[-max(step, session.layout.max_sequences or len(distances)) :]
    crossings = _crossings(session, job, "long", boundary, distances, written)
    requests = [
        replace(each.request, max_tokens=end + step - len(each.request.prompt), stream=True, ignore_eos=True)
        for each in crossings
    ]
    sent = session.send(requests, len(requests))
    replies = [completion.tokens for completion in sent.completions]
    starts |= _build_on(sender, crossings, replies, boundary, end, length, insist=True)
    return Blocks(batches=sender.done, written_from=starts, drafts=sent.traffic.drafts)


def _crossings(
    session: Session, job: Job, name: str, boundary: int, distances: Sequence[int], written: int
) -> list[_Crossing]:
    """Nothing but the cached blocks can tell a model which key comes next."""
    words = copy_prompts.words(job, PROMPT_SALT, _WORDS)
    filler = encoding.filler_of(session, job.sampler, job.sampler.first_workload, _FILLER_TOKENS)
    crossings = []
    for distance in distances:
        rng = random.Random(f"{job.sampler.seed} {name} {distance}")
        count = min(rng.randint(_FEWEST_KEYS, _MOST_KEYS), max(3, boundary // 16))
        keys = [f"{' '.join(rng.sample(words, 3))} {rng.randbytes(2).hex()}\n" for _ in range(count)]
        question = f"\nThe same keys:\n{keys[0]}"
        prompt = Prompt(id=f"keys-{name}@{boundary}-{distance}", text=f"\n\nKeys:\n{''.join(keys)}{question}")
        (request,) = encoding.requests(session, [prompt], written, input_tokens=boundary - distance, filler=filler)
        crossings.append(_Crossing(request, f"\n{question}"))
    return crossings


def _build_on(
    sender: BatchSender,
    crossings: Sequence[_Crossing],
    replies: Sequence[tuple[int, ...]],
    boundary: int,
    cut: int,
    length: int,
    *,
    insist: bool,
) -> dict[str, int]:
    """Returns where speculation began in each question's prompt. They go alone, to have their own hits."""
    starts: dict[str, int] = {}
    resumed: list[CompletionRequest] = []
    for crossing, reply in zip(crossings, replies, strict=True):
        name, start = crossing.request.prompt_id, len(crossing.request.prompt)
        if len(text := crossing.request.prompt + reply) <= boundary:
            continue  # the reply ended before it
        question = tuple(sender.session.client.encode_text(crossing.question)[-_QUESTION_TOKENS:])
        cached = (
            sender.send(kinds.RECALL, [CompletionRequest(f"{name}+keys", text + question, length)]).answers[0].cached
        )
        starts[f"{name}+keys"] = start
        if not insist and not resumed and (cached or 0) < boundary:
            break
        # Its first tokens rest on little but the cached state.
        resumed.append(CompletionRequest(f"{name}+resumed", text[: min(cut, len(text) - 1)], length))
    if resumed:
        sender.send(kinds.RESUMED, resumed, len(resumed))
    return starts


def repeat(session: Session, blocks: Blocks) -> Blocks:
    """Long replies are not written again. A prefill fills the baseline's cache as far as the other server's was."""
    sender = BatchSender(session)
    for batch in blocks.batches:
        if batch.kind == kinds.RECALL and (cached := (answer := batch.answers[0]).cached):
            start = replace(request_of(answer.asked), prompt=answer.asked.prompt[: cached + 1], max_tokens=1)
            session.send([start], counted=False)
        sender.repeat(batch)
    return Blocks(batches=sender.done)
