"""What was drafted for each kind of request."""

from typing import Literal

from specconform._evidence.traffic import Stored
from specconform._evidence.trials import Trial

# A chain has k tokens a step. A tree is k deep and has more. An adaptive drafter picks its own length, or none.
Shape = Literal["chain", "tree", "adaptive"]

FIRST = "sent first"
TOGETHER = "under load"
ONE_STEP = "with room for one step"
LONG = "with a long prompt"


class Drafting(Stored):
    shape: Shape
    trials: tuple[Trial, ...]
