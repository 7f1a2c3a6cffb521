"""Sample sizes and ladders."""

from dataclasses import dataclass, replace
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Sizes:
    rank: int
    output_tokens: int
    max_prompt_chars: int
    identity_alone: int
    identity_batched: int
    identity_concurrency: int
    timed_tokens: int
    warm_requests: tuple[int, int]  # the fewest, and the most while the answer is unclear
    acceptance_requests: tuple[int, int]
    ladder: tuple[int, ...]
    ladder_rounds: int
    speed_ladder: tuple[int, ...]  # of the first workload

    def pick(self, quick_on_cpu: T, quick: T, standard: T, thorough: T) -> T:
        """For a size that only one probe needs."""
        return (quick_on_cpu, quick, standard, thorough)[self.rank]


_QUICK = Sizes(
    rank=1,
    output_tokens=64,
    max_prompt_chars=2000,
    identity_alone=10,
    identity_batched=16,
    identity_concurrency=8,
    timed_tokens=128,
    warm_requests=(10, 30),
    acceptance_requests=(10, 60),
    ladder=(1, 8, 32),
    ladder_rounds=2,
    speed_ladder=(1, 8),
)
_STANDARD = Sizes(
    rank=2,
    output_tokens=128,
    max_prompt_chars=4000,
    identity_alone=20,
    identity_batched=40,
    identity_concurrency=16,
    timed_tokens=256,
    warm_requests=(15, 60),
    acceptance_requests=(30, 200),
    ladder=(1, 8, 32, 64, 128),
    ladder_rounds=2,
    speed_ladder=(1, 8, 32),
)
_THOROUGH = replace(
    _STANDARD,
    rank=3,
    output_tokens=256,
    identity_alone=50,
    identity_batched=128,
    identity_concurrency=32,
    warm_requests=(30, 120),
    acceptance_requests=(100, 500),
    ladder=(1, 8, 32, 64, 128, 256),
    ladder_rounds=4,
    speed_ladder=(1, 8, 32, 128),
)
# Two cores serve about 50 tokens a second.
_QUICK_ON_CPU = Sizes(
    rank=0,
    output_tokens=32,
    max_prompt_chars=400,
    identity_alone=5,
    identity_batched=5,
    identity_concurrency=4,
    timed_tokens=16,
    warm_requests=(6, 20),
    acceptance_requests=(4, 24),
    ladder=(1, 2, 4),
    ladder_rounds=1,
    speed_ladder=(1,),
)
_PROFILES = {"quick": _QUICK, "standard": _STANDARD, "thorough": _THOROUGH}


def sizes_for(profile: str, device: str) -> Sizes:
    if device == "gpu":
        return _PROFILES[profile]
    return _QUICK_ON_CPU if profile == "quick" else replace(_PROFILES[profile], ladder=(1, 4, 16), speed_ladder=(1, 4))
