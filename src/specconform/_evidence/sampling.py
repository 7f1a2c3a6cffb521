"""Replies under each sampling setting, and what the baseline makes of their tokens."""

from specconform._evidence.probes import Scored
from specconform._evidence.traffic import Stored
from specconform._evidence.trials import Trial

# The kinds of trial. Runs store these, so they are identifiers: none may be reworded.
PLAIN = "greedy decoding"
BAN = "a ban"
BIAS = "logit bias"
PENALTY = "a penalty"
MIN_P = "min-p"
TOP_P = "top-p"
TOP_K = "top-k"
TEMPERATURE = "temperature"
MIXED = "a batch of mixed settings"


class Sampled(Stored):
    trials: tuple[Trial, ...]
    penalizes_prompt: bool


class Rescored(Stored):
    scored: tuple[Scored, ...]  # with neutral settings, for every reply of either arm that is judged by logprobs
    trials: tuple[Trial, ...] = ()  # the baseline's own, under each setting that a speculative server broke
