"""What the selected tests need of each case."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from specconform._matrix.matrix import Matrix
from specconform._probes import PROBES
from specconform._probes.probe import Job, Probe


@dataclass(frozen=True)
class Order:
    job: Job
    probe_names: frozenset[str]
    live: bool

    @property
    def probes(self) -> list[Probe[Any, Any]]:
        return [probe for probe in PROBES.values() if probe.name in self.probe_names]


def with_rivals(matrix: Matrix, orders: Sequence[Order]) -> list[Order]:
    """A case that another's speed is judged against is timed too, even if none of its own tests is selected."""
    by_case = {order.job.case.id: order for order in orders}
    for order in orders:
        tests = [test for test in order.job.tests if test.check == "speedup"]
        if tests and (rival := matrix.rival(order.job.case)):
            own = by_case.get(rival.id) or Order(replace(order.job, case=rival, tests=()), frozenset(), live=False)
            added = (test.model_copy(update={"case": rival.id}) for test in tests)
            job = replace(own.job, tests=list(dict.fromkeys([*own.job.tests, *added])))
            by_case[rival.id] = replace(own, job=job, probe_names=own.probe_names | {"speedup"})
    return list(by_case.values())
