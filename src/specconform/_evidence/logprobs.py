"""The logprobs that each arm reports for the same requests."""

from specconform._evidence.probes import Scores
from specconform._evidence.traffic import Stored
from specconform._evidence.trials import Trial

# The kinds of trial. Runs store these, so they are identifiers: none may be reworded.
WITHOUT = "without logprobs"
ALONE = "sent alone"
STREAMED = "streamed"
OF_THE_PROMPT = "of the prompt"
BATCHED = "in a batch"


class Logprobs(Stored):
    trials: tuple[Trial, ...]
    noise: Scores | None = None  # on the baseline
