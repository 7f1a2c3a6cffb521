"""A series of requests that build on each other, or get in each other's way."""

from pydantic import Field

from specconform._evidence.batches import RequestBatch
from specconform._evidence.run import ChangeKind, Fault
from specconform._evidence.scores import Scores
from specconform._evidence.traffic import SpecDecodeCounts, Stored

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
CROSSING = "a reply that crosses a cache block's boundary"
RECALL = "a question about blocks that were written during speculation"
RESUMED = "a reply that is resumed past a cache block's boundary"
CHANGES: dict[ChangeKind, str] = {
    "reset": "resetting the cache",
    "restore": "saving and restoring a slot",
    "sleep": "sleeping and waking",
    "deep_sleep": "sleeping and reloading the weights",
}
AFTER_CHANGE = {kind: f"a request after {what}" for kind, what in CHANGES.items()}


class Blocks(Stored):
    """Replies that cross a cache block's boundary, and requests that build on them."""

    batches: tuple[RequestBatch, ...] = ()
    written_from: dict[str, int] = Field(default_factory=dict)  # by a question's id: where the reply in it begins
    drafts: SpecDecodeCounts | None = None  # while those replies were written
    left_out: str = ""  # why none of their blocks could be reused

    def reused(self, block: int) -> int:
        """The blocks that a reply completed and the prefix cache then served."""
        asked = ((a, self.written_from.get(a.asked.prompt_id)) for batch in self.batches for a in batch.answers)
        hits = (max(0, (answer.cached or 0) // block - start // block) for answer, start in asked if start)
        return sum(hits) if self.drafts and self.drafts.proposed else 0


class Changed(Stored):
    """One route that changes the server's state, taken a few times."""

    kind: ChangeKind
    batches: tuple[RequestBatch, ...] = ()
    memory: tuple[int, ...] = ()  # before the first time and after each; 0 if it was not read
    host_memory: tuple[int, ...] = ()
    fault: Fault | None = None
    left_out: str = ""  # why it was not taken


class Series(Stored):
    batches: tuple[RequestBatch, ...]
    cache_block: int = 1
    replicas: int = 1
    blocks: Blocks | None = None
    changes: tuple[Changed, ...] = ()

    @property
    def repeated_after_changes(self) -> list[RequestBatch]:
        """The first round's long prompt and word cycle."""
        return [batch for batch in self.batches if batch.kind == NEW][:2]


class Replayed(Stored):
    """The baseline's replies to the same series, and its view of each prompt with the cache bypassed."""

    series: dict[str, Series]  # by the id of the case that it repeats
    scores: Scores | None = None
    changes: tuple[Changed, ...] = ()  # only those after which a speculative server may have been worse
