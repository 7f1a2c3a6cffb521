"""Replies under each sampling setting, and what the baseline makes of their tokens."""

from pydantic import Field

from specconform._evidence.batches import RequestBatch
from specconform._evidence.scores import Scored
from specconform._evidence.traffic import Stored

# The kinds of request batch. Runs store these, so they are identifiers: none may be reworded.
GREEDY = "greedy decoding"
BAN = "a ban"  # a logit_bias of -100
BIAS = "logit bias"
PENALTY = "a penalty"
MIN_P = "min-p"
TOP_P = "top-p"
TOP_K = "top-k"
TEMPERATURE = "temperature"
ORDINARY = "an ordinary temperature"
MIXED = "a batch of mixed settings"
COPY_SAMPLED = "a sampled copy"  # each is followed by the same requests, greedy
COPY_GREEDY = "a greedy copy"
# In `table`, beside the kinds of its rows.
WITHOUT = "without the setting"
NUDGED = "with a bias for the speculative token"


class Sampled(Stored):
    batches: tuple[RequestBatch, ...]
    penalizes_prompt: bool
    table: tuple[RequestBatch, ...] = ()  # for the rows of table.py
    unsent: dict[str, str] = Field(default_factory=dict)  # why a row has no batch, by its kind


class Rescored(Stored):
    scored: tuple[Scored, ...]  # with neutral settings, for every reply of either arm that is judged by logprobs
    batches: tuple[RequestBatch, ...] = ()  # the baseline's own, under each setting that a speculative server broke
    table: tuple[RequestBatch, ...] = ()
