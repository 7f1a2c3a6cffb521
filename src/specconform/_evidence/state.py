"""A series of requests that build on each other, or get in each other's way."""

from specconform._evidence.probes import Scores
from specconform._evidence.traffic import Stored
from specconform._evidence.trials import Trial

NEW = "a new prompt"


class Series(Stored):
    trials: tuple[Trial, ...]
    cache_block: int = 1


class Replayed(Stored):
    """The baseline's replies to the same series, and its view of each prompt with the cache bypassed."""

    series: dict[str, Series]  # by the id of the case that it repeats
    scores: Scores | None = None
