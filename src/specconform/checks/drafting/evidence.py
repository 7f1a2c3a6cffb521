"""What was drafted for each kind of request."""

from specconform._evidence.batches import RequestBatch
from specconform._evidence.traffic import Shape, Stored

# The kinds of request batch. Runs store these, so they are identifiers: none may be reworded.
FIRST = "sent first"
TOGETHER = "under load"
ONE_STEP = "with room for one step"
MANY_STEPS = "with room for many steps"
LONG = "with a long prompt"
AGAIN = "sent again"
CACHE_OFF = "with the prompt cache off"
STREAMED = "streamed"
AFTER_LONG = "sent after long prompts"
LAST = "sent last"


class Drafting(Stored):
    shape: Shape
    batches: tuple[RequestBatch, ...]
