"""The logprobs that each arm reports for the same requests."""

from specconform._evidence.probes import Scores
from specconform._evidence.traffic import Stored
from specconform._evidence.trials import Trial

WITHOUT = "without logprobs"
ALONE = "sent alone"


class Logprobs(Stored):
    trials: tuple[Trial, ...]
    noise: Scores | None = None  # on the baseline
