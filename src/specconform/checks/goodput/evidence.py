"""Timed requests, for each workload and arrival rate."""

from specconform._evidence.run import Fault
from specconform._evidence.traffic import SpecDecodeCounts, Stored, Traffic, total


class RateSample(Stored):
    """A reply's times count from when its request was due. The traffic's concurrency is the most in flight."""

    rate: float  # requests a second
    traffic: Traffic
    waves: int = 1  # of equal size, one for each turn of the conversations; each ends before the next begins
    fault: Fault | None = None  # requests failed, and the server lived on


class Sweep(Stored):
    workload: str
    first_rates: tuple[float, ...]  # from which the search for the highest rate set out
    given: bool  # the matrix has those rates, so the verdict rests on them alone
    samples: tuple[RateSample, ...]
    share: float = 1  # of the samples, as a budget left it; the baseline has a sweep for each
    warm_up_drafts: SpecDecodeCounts | None = None  # some engines count no drafts in a stream of chat messages
    left_out: tuple[str, ...] = ()

    @property
    def drafts(self) -> SpecDecodeCounts | None:
        counts = [self.warm_up_drafts, *(sample.traffic.drafts for sample in self.samples)]
        return total(filter(None, counts)) if any(counts) else None

    def at(self, rate: float) -> RateSample | None:
        return next((sample for sample in self.samples if sample.rate == rate), None)


class Sweeps(Stored):
    sweeps: tuple[Sweep, ...]

    def of(self, workload: str, share: float | None = None) -> Sweep | None:
        return next((each for each in self.sweeps if each.workload == workload and share in (None, each.share)), None)


def rate_name(workload: str, rate: float) -> str:
    return f"{workload} at {rate:g}/s"
