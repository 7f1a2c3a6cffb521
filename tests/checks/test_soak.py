import random

import pytest
from evidence import arms, found

from specconform._evidence.traffic import SpecDecodeCounts
from specconform.checks.soak.evidence import Round, Soak
from specconform.checks.soak.judge import stays_level

MIB = 2**20


def soak(count=60, accepted=lambda _: 1, speed=lambda _: 1, memory=lambda _: 0, host=lambda _: 0, scatter=0.05):
    """Each function gets the share of the soak that has passed. Memory is in MiB a request."""
    luck = random.Random(0)
    return Soak(
        rounds=tuple(
            Round(
                requests=10,
                tokens=1000,
                seconds=luck.lognormvariate(0, scatter) / speed(n / count),
                drafts=SpecDecodeCounts(
                    steps=400, proposed=1200, accepted=round(luck.gauss(600, 20) * accepted(n / count))
                ),
                memory=round(MIB * (1000 + luck.random() + 10 * count * memory(n / count))),
                host_memory=round(MIB * (500 + 10 * count * host(n / count))),
            )
            for n in range(count)
        )
    )


def judge(ours, theirs=None):
    return stays_level(arms(ours, theirs or soak()))


@pytest.mark.parametrize("memory", [lambda _: 0, lambda age: 5 * min(age, 0.5), lambda age: age > 0.8])
def test_a_level_server_passes_although_its_pools_fill(memory):
    assert judge(soak(memory=memory)).verdict == "pass"


@pytest.mark.parametrize(
    ("wear", "trend"),
    [
        ({"accepted": lambda age: 1 - age / 2}, "acceptance"),
        ({"accepted": lambda age: 1 if age < 0.6 else 0}, "acceptance"),
        ({"speed": lambda age: 1 - age * 0.7}, "speed"),
        ({"memory": lambda age: age}, "memory"),
        ({"host": lambda age: age}, "memory"),
    ],
)
def test_each_kind_of_wear_fails_alone(wear, trend):
    judgement = judge(soak(**wear))
    assert (judgement.verdict, judgement.metrics["faults"]) == ("fail", trend)


def test_growth_that_the_baseline_has_too_warns_and_hides_nothing():
    cache = soak(memory=lambda age: age)
    assert (judge(cache, cache).verdict, found(judge(cache, cache), "both")) == ("pass", {"memory_leak": 1})
    assert judge(soak(memory=lambda age: 5 * age), cache).verdict == "fail"
    assert judge(soak(memory=lambda age: age, accepted=lambda age: 1 - age), cache).metrics["faults"] == "acceptance"


@pytest.mark.parametrize(
    "weak",
    [{"count": 11}, {"count": 12, "speed": lambda age: 1 - 0.7 * age, "scatter": 0.4}, {"accepted": lambda _: 0}],
)
def test_too_little_evidence_passes_nothing(weak):
    assert judge(soak(**weak)).verdict == "inconclusive"
