"""Which clocks are thrown out, and what follows from that."""

import pytest
from evidence import arms, case, recorded
from speeds import plain, speeds

from specconform._evidence.run import CpuUse, Interference
from specconform.checks._shared.contention import disturbed_timings, is_contended
from specconform.checks.speedup import judge as speedup

BUSY = Interference(cpu=CpuUse(seconds=10, cores=2, foreign=10, waited=9))


@pytest.mark.parametrize(
    ("use", "contended"),
    [
        ({"cores": 2, "foreign": 10, "waited": 9}, True),
        ({"cores": 2, "foreign": 0.3, "waited": 8}, False),  # the server's threads wait for each other
        ({"cores": 2, "foreign": 19, "waited": 0}, False),  # the server hardly needs a core
        ({"cores": 64, "foreign": 30, "idle": 590, "waited": 3}, False),
        ({"cores": 64, "foreign": 30, "waited": 30}, True),  # the server has a thread for each core
        ({"cores": 2, "stolen": 3}, True),
        ({"cores": 2, "foreign": -0.2, "idle": 5, "stolen": 0.2}, False),
        ({"seconds": 0.05, "cores": 2, "foreign": 0.04, "waited": 0.03}, False),
    ],
)
def test_a_host_is_busy_only_if_other_work_took_cores_that_were_needed(use, contended):
    assert is_contended(CpuUse(**{"seconds": 10} | use)) == contended


@pytest.mark.parametrize(
    ("interference", "kind"),
    [
        (BUSY, "cpu"),
        (Interference(suspended=3), "suspended"),
        (Interference(foreign_gpu_pids=("pid 7",)), "gpu"),
        (Interference(gpu_error="lost"), "gpu_error"),
    ],
)
@pytest.mark.parametrize("arm", [0, 1])
def test_a_disturbed_arm_gives_no_speed_up_and_no_second_boot(interference, kind, arm):
    both = [recorded(speeds(50)), recorded(plain())]
    both[arm] = both[arm].model_copy(update={"interference": {"code at 1": interference}})
    gated = case("speedup.min_ratio = 1")
    finding = speedup.pays_off(arms(*both), gated, "code", 1)
    assert (finding.verdict, finding.advisory, finding.metrics["contention"]) == ("inconclusive", False, kind)
    assert "speedup" not in finding.metrics
    assert speedup.to_confirm(arms(*both), gated, [("code", 1)]) == []


def test_other_loads_keep_their_result():
    ours = recorded(speeds(150), interference={"code at 8": BUSY, "code at 1": Interference()})
    assert speedup.pays_off(arms(ours, plain()), case(), "code", 1).verdict == "pass"
    assert disturbed_timings(ours).metrics["foreign_cores"] == 1


@pytest.mark.parametrize("first_rate", [50, 150])
def test_a_disturbed_second_boot_confirms_nothing(first_rate):
    again = recorded(speeds(50), interference={"code at 1": BUSY})
    finding = speedup.pays_off(arms(speeds(first_rate), plain(), second_boot=again), case(), "code", 1)
    assert (finding.verdict, "speedup" in finding.metrics) == ("inconclusive", False)
