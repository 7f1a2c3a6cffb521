"""What a probe is given, and one run of a probe on a server."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from specconform._evidence.run import Selected
from specconform._evidence.traffic import Stored
from specconform._matrix.matrix import Case
from specconform._matrix.profiles import Sizes
from specconform._probing.sampler import PromptSampler
from specconform._probing.server import Server
from specconform._probing.session import Session


@dataclass(frozen=True)
class PairedFunction:
    """A user's function that is called on both arms."""

    name: str  # of its file in a server's folder
    digest: str  # of the file that defines it, so that a resume notices an edit
    code_digest: str  # of the function alone, so that a replay allows edits to the tests
    function: Callable[[Server], object]


@dataclass(frozen=True)
class Job:
    """What the selected tests need from one case."""

    case: Case
    sizes: Sizes
    sampler: PromptSampler
    tests: Sequence[Selected]
    checks: frozenset[str] = frozenset()  # whose probes run; another case's test may need one too
    paired: Sequence[PairedFunction] = ()

    def loads(self, check: str) -> list[tuple[str, int]]:
        """The workloads and concurrencies for which a test of this check is selected."""
        tests = (test for test in self.tests if test.check == check)
        return [(test.workload, test.concurrency) for test in tests if test.workload and test.concurrency]


@dataclass(frozen=True)
class Step:
    name: str
    run: Callable[[Session], Iterator[Stored]]  # yields all its evidence so far, which is stored as it arrives
    cold: bool = False  # it needs a fresh boot with empty compile caches
    covers: tuple[str, ...] = ()
    sampled: bool = False  # a sample of its replies is kept for the baseline to score
    shares_kernels: bool = False  # though cold, it may have those that were compiled before a server was ready
