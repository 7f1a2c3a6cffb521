"""Sample sizes by profile. Those that only one check needs are in that check's settings."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class PerProfile(Generic[T]):
    quick_on_cpu: T  # two cores serve about 50 tokens a second
    quick: T
    standard: T
    thorough: T
    larger_on_cpu: T | None = None  # in place of `standard` and `thorough`


class Samples(PerProfile[T]):
    """A count, or a tuple of them, that a budget may cut as far as `quick_on_cpu`.

    Fewer must leave what is measured as it is, so no length of a measured reply and no concurrency is one.
    """


@dataclass(frozen=True)
class Sizes:
    profile: str
    device: str
    share: float = 1  # of the way from the smallest samples to the profile's

    def of(self, size: PerProfile[T]) -> T:
        full = self._in_full(size)
        return cast("T", self._cut(size.quick_on_cpu, full)) if isinstance(size, Samples) else full

    def _cut(self, least: Any, full: Any) -> Any:
        if isinstance(full, tuple):
            return tuple(map(self._cut, least, full))
        return round(least + self.share * (full - least))

    def _in_full(self, size: PerProfile[T]) -> T:
        if self.profile == "quick":
            return size.quick_on_cpu if self.device == "cpu" else size.quick
        on_cpu = size.larger_on_cpu if self.device == "cpu" else None
        return on_cpu or (size.standard if self.profile == "standard" else size.thorough)


def up_to_capacity(ladder: list[int], max_sequences: int | None) -> list[int]:
    """The rungs that the server runs at once, and one more, on which requests queue."""
    return ladder[: sum(rung <= max_sequences for rung in ladder) + 1] if max_sequences else ladder


OUTPUT_TOKENS = PerProfile(quick_on_cpu=32, quick=64, standard=128, thorough=256)
TIMED_TOKENS = PerProfile(quick_on_cpu=16, quick=128, standard=256, thorough=256)
THINKING_TOKENS = PerProfile(quick_on_cpu=512, quick=1536, standard=3072, thorough=4096)
MAX_PROMPT_CHARS = PerProfile(quick_on_cpu=400, quick=2000, standard=4000, thorough=4000)
BATCH_CONCURRENCY = PerProfile(quick_on_cpu=4, quick=8, standard=16, thorough=32)
FIRST_WORKLOAD_CONCURRENCY = PerProfile(
    quick_on_cpu=[1], quick=[1, 8], standard=[1, 8, 32], thorough=[1, 8, 32, 128], larger_on_cpu=[1, 4]
)
