"""A token that a setting should have ruled out, and whether noise explains it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from specconform.checks._shared.noise import Noise
from specconform.checks._shared.statistics import poisson_limit

FALSE_ALARMS = 1e-4  # of each rule


class Escape(NamedTuple):
    how: str
    nats: float = math.inf
    margin: float = 0


def is_noise(escapes: Sequence[Escape], tokens: int, noise: Noise | None) -> bool:
    """A token seems to escape by some nats only if its logit has moved by as many, and the wrong way."""
    if noise is None:
        return False
    expected = tokens * float(noise.share_over([escapes[0].margin])[0]) / 2
    beyond = [escape.nats for escape in escapes if escape.nats > noise.tolerance]
    within = len(beyond) <= noise.chaotic and math.inf not in beyond
    return within and len(escapes) <= poisson_limit(1 + expected, FALSE_ALARMS)
