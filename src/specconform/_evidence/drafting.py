"""What was drafted for each kind of request."""

from typing import Literal

from specconform._evidence.traffic import Stored
from specconform._evidence.trials import Trial

# A chain has k tokens a step. A tree is k deep and has more. An adaptive drafter picks its own length, or none.
Shape = Literal["chain", "tree", "adaptive"]

# The kinds of trial. Runs store these, so they are identifiers: none may be reworded.
FIRST = "sent first"
TOGETHER = "under load"
ONE_STEP = "with room for one step"
LONG = "with a long prompt"
AGAIN = "sent again"
CACHE_OFF = "with the prompt cache off"
STREAMED = "streamed"
AFTER_LONG = "sent after long prompts"
LAST = "sent last"


class Drafting(Stored):
    shape: Shape
    trials: tuple[Trial, ...]
