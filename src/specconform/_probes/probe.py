"""What a probe is, and what it is given."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic

from specconform._evidence.run import B, E, Selected
from specconform._matrix.matrix import REPETITIVE, Case
from specconform._matrix.profiles import Sizes
from specconform._probes.session import Session
from specconform._probes.supply import Supply


@dataclass(frozen=True)
class Job:
    case: Case
    sizes: Sizes
    supply: Supply
    tests: Sequence[Selected]

    def loads(self, check: str) -> list[tuple[str, int]]:
        """The workloads and concurrencies for which a test of this check is selected."""
        tests = (test for test in self.tests if test.check == check)
        return [(test.workload, test.concurrency) for test in tests if test.workload and test.concurrency]


def _mixed(job: Job) -> Iterable[str]:
    return job.supply.first_workload, REPETITIVE


@dataclass(frozen=True)
class Probe(Generic[E, B]):
    """Each function yields all its evidence so far, so that it is stored as it arrives."""

    name: str
    evidence: type[E]
    on_speculative: Callable[[Session, Job], Iterator[E]] | None
    baseline_evidence: type[B]
    # Runs once for a group, and gets what each of its speculative servers did.
    on_baseline: Callable[[Session, Sequence[tuple[Job, E]]], Iterator[B]] | None
    needs_own_server: bool = False
    overloads: bool = False
    piecemeal: bool = False  # what it recorded before a fault still counts, so the baseline repeats it
    borrows_noise: bool = False  # it is judged by the noise that the baseline showed in identity too
    needs_baseline: Callable[[E], bool] = lambda _: True
    workloads: Callable[[Job], Iterable[str]] = _mixed  # fetched before any boot
