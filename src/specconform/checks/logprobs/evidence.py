"""The logprobs that each arm reports for the same requests."""

from specconform._evidence.batches import RequestBatch
from specconform._evidence.scores import Scores
from specconform._evidence.traffic import Stored

# The kinds of request batch. Runs store these, so they are identifiers: none may be reworded.
WITHOUT = "without logprobs"
ALONE = "sent alone"
STREAMED = "streamed"
OF_THE_PROMPT = "of the prompt"
BATCHED = "in a batch"


class Logprobs(Stored):
    batches: tuple[RequestBatch, ...]
    noise: Scores | None = None  # on the baseline
