"""A series of requests that build on each other, or get in each other's way."""

from specconform._evidence.batches import RequestBatch
from specconform._evidence.scores import Scores
from specconform._evidence.traffic import Stored

# The kinds of request batch. Runs store these, so they are identifiers: none may be reworded.
NEW = "a new prompt"
AGAIN = "the same prompt again"
LATER_TURN = "a later turn"
SHORTER_THAN_CACHED = "a prompt that the cache holds more of"
SHARED_PREFIX = "a prompt that shares a prefix"
ONE_TOKEN = "a reply of one token"
ENDED_IN_DRAFT = "a reply that ended inside a draft"
SAMPLED = "a sampled request"
CANCELLED = "a cancelled stream"
BESIDE_CANCELLED = "a request beside a cancelled stream"
AFTER = {kind: f"a request after {kind}" for kind in (ONE_TOKEN, ENDED_IN_DRAFT, SAMPLED, CANCELLED)}


class Series(Stored):
    batches: tuple[RequestBatch, ...]
    cache_block: int = 1


class Replayed(Stored):
    """The baseline's replies to the same series, and its view of each prompt with the cache bypassed."""

    series: dict[str, Series]  # by the id of the case that it repeats
    scores: Scores | None = None
