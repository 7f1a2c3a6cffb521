"""The keys of `[checks.goodput]`, and the sample sizes."""

from collections.abc import Iterator
from typing import Annotated, NamedTuple

from pydantic import Field

from specconform._base.wording import listed
from specconform._matrix.checks import CheckSettings, PerWorkload, for_workload
from specconform._matrix.matrix import REPETITIVE, Case, Matrix
from specconform._matrix.profiles import PerProfile, Samples
from specconform._matrix.schema import Workload

PROMPT_SALT = 31
SECONDS_PER_RATE = Samples(quick_on_cpu=4, quick=10, standard=20, thorough=60)
REQUESTS_PER_RATE = Samples(quick_on_cpu=(16, 256), quick=(32, 1000), standard=(64, 4000), thorough=(200, 12_000))
# The search for the highest rate doubles or halves it this often at most, and ends when it is known to this factor.
MOST_DOUBLINGS = PerProfile(quick_on_cpu=2, quick=3, standard=4, thorough=5)
RESOLUTION = PerProfile(quick_on_cpu=1.45, quick=1.2, standard=1.1, thorough=1.05)

Milliseconds = Annotated[float, Field(gt=0, le=10**9)]


class GoodputSettings(CheckSettings):
    ttft_ms: PerWorkload[Milliseconds] = Field(default_factory=dict)
    tpot_ms: PerWorkload[Milliseconds] = Field(default_factory=dict)
    min_ratio: PerWorkload[Annotated[float, Field(gt=0, le=20)]] = Field(default_factory=dict)


class Slo(NamedTuple):
    """The limits on one request."""

    ttft_ms: float | None
    tpot_ms: float | None

    def __str__(self) -> str:
        return " and ".join(f"{name} {ms:g} ms" for name, ms in zip(("TTFT", "TPOT"), self, strict=True) if ms)


def slo_of(case: Case, workload: str) -> Slo:
    limits = case.settings(GoodputSettings)
    return Slo(for_workload(limits.ttft_ms, workload), for_workload(limits.tpot_ms, workload))


def judged_workloads(matrix: Matrix, case: Case) -> dict[str, Workload]:
    """Those that have a rate or a limit of their own; failing that, the first. Each has one test, for all its rates."""
    limits = case.settings(GoodputSettings)
    named = {*limits.ttft_ms, *limits.tpot_ms, *limits.min_ratio}
    asked = [name for name, each in matrix.workloads.items() if each.rate or name in named]
    return {
        name: matrix.workloads[name].model_copy(update={"concurrency": [1]})
        for name in asked or list(matrix.workloads)[:1]
        if any(slo_of(case, name)) or limits.level == "off"
    }


def validate(matrix: Matrix) -> None:
    tables = [(keys, checks) for keys, checks in matrix.check_tables() if "goodput" in checks.model_fields_set]
    for case in matrix.cases.values():
        if (limits := case.settings(GoodputSettings)).level == "off":
            continue
        place = *tables[-1][0], "goodput"
        if REPETITIVE in {*limits.ttft_ms, *limits.tpot_ms, *limits.min_ratio}:
            raise matrix.source.error(f"the {REPETITIVE} prompts are no traffic; name a workload", *place)
        if not limits.ttft_ms and not limits.tpot_ms:
            raise matrix.source.error("needs ttft_ms, tpot_ms or both: the limits that a request must meet", *place)
        for name in matrix.workloads.keys() & limits.min_ratio.keys():
            if not any(slo_of(case, name)):
                raise matrix.source.error(f"{name} has a min_ratio, but neither ttft_ms nor tpot_ms", *place)


def unused_rates(matrix: Matrix) -> Iterator[str]:
    cases = [case for case in matrix.cases.values() if case.settings(GoodputSettings).level != "off"]
    sent = {name for case in cases for name in judged_workloads(matrix, case)}
    if unused := [name for name, each in matrix.workloads.items() if each.rate and name not in sent]:
        yield f"the rate of {listed(unused)} is not sent: it needs ttft_ms or tpot_ms in [checks.goodput]"
