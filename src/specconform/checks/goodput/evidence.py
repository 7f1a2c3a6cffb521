"""Timed requests, for each workload and arrival rate."""

from specconform._evidence.run import Fault
from specconform._evidence.traffic import Stored, Traffic


class RateSample(Stored):
    """A reply's times count from when its request was due. The traffic's concurrency is the most in flight."""

    rate: float  # requests a second
    traffic: Traffic
    fault: Fault | None = None  # requests failed, and the server lived on


class Sweep(Stored):
    workload: str
    first_rates: tuple[float, ...]  # from which the search for the highest rate set out
    given: bool  # the matrix has those rates, so the verdict rests on them alone
    samples: tuple[RateSample, ...]

    def at(self, rate: float) -> RateSample | None:
        return next((sample for sample in self.samples if sample.rate == rate), None)


class Sweeps(Stored):
    sweeps: tuple[Sweep, ...]

    def of(self, workload: str) -> Sweep | None:
        return next((sweep for sweep in self.sweeps if sweep.workload == workload), None)


def rate_name(workload: str, rate: float) -> str:
    return f"{workload} at {rate:g}/s"
