"""What one node without GPUs cannot be made to show. The statuses and nvidia-smi's lines are model-written."""

from concurrent.futures import Future

import pytest
from evidence import arms, reply, traffic

from specconform._evidence.run import NOT_READ
from specconform._matrix.checks import installed_checks
from specconform._matrix.schema import Watchdog
from specconform.checks._shared.contention import through_a_port_forward
from specconform.checks._shared.judgement import Judgement, failure
from specconform.checks.memory.evidence import Ladder, Rung
from specconform.checks.memory.judge import stays_under_ceiling
from specconform.checks.memory.settings import MemorySettings
from specconform.launchers.kubernetes import status
from specconform.launchers.kubernetes.meter import PodMeter

MIB = 2**20
HOST = ["processor\t: 0", "model name\t: Xeon", "processor\t: 1", "MemTotal:  134217728 kB", "machine: x86_64"]


def pod(why="Error", code=137, **rest):
    ended = {"name": "s", "state": {"terminated": {"reason": why, "exitCode": code}}}
    return {"metadata": {}, "spec": {"containers": [{"name": "s"}]}, "status": {"containerStatuses": [ended], **rest}}


@pytest.mark.parametrize(
    ("found", "engines_fault", "words"),
    [
        (pod("OOMKilled"), True, "OOMKilled"),
        (pod(code=134), True, "SIGABRT"),
        (pod(phase="Failed", reason="Evicted", message="The node was low on resource: memory."), False, "evicted"),
        (
            pod(conditions=[{"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}]),
            False,
            "Preemption",
        ),
        (pod(phase="Failed", reason="UnexpectedAdmissionError"), False, "UnexpectedAdmissionError"),
        (pod("ContainerStatusUnknown"), False, "lost"),
        (None, False, "deleted"),
    ],
)
def test_only_the_servers_own_end_is_the_engines_fault(found, engines_fault, words):
    ending = status.ending(found, "s")
    assert (ending.engines_fault, words in ending.reason) == (engines_fault, True)


class Shell:
    """Answers the meter's first script and then its loop."""

    def __init__(self, *answers):
        self.answers = list(answers)

    def execute(self, container, script, on_line):
        for line in self.answers.pop(0):
            on_line(line)
        result = Future()
        if self.answers:
            result.set_result(None)
        return result


def sample(available):
    return [
        "Name:\tptxas",
        "VmRSS:\t 1024 kB",
        "Name:\tvllm",
        "VmRSS:\t 2048 kB",
        f"MemAvailable: {available * 1024} kB",
        "end",
    ]


def test_cards_are_read_with_nvidia_smi():
    cards = [f"{index}, GPU-{index}, 81559, 580.65, NVIDIA H100 80GB HBM3" for index in range(2)]
    meter = PodMeter(Shell([*HOST, *cards], ["GPU-0, 700, 300", "GPU-1, 600, 400", *sample(9000)]), "s", "gpu-1", 2)
    reading, hardware = meter.reading(ended=False), meter.hardware
    assert (reading.used, reading.free, meter.host_memory) == (1300 * MIB, 300 * MIB, 3 * MIB)
    assert (hardware.node, hardware.cpu, hardware.cores, hardware.driver) == ("gpu-1", "Xeon", 2, "580.65")
    assert ([gpu.memory for gpu in hardware.gpus], "ptxas" in meter.programs) == ([81559 * MIB] * 2, True)
    assert (meter.shortage(Watchdog()), bool(meter.shortage(Watchdog(min_free_gpu="350 MiB")))) == (None, True)


def test_unified_memory_is_the_fall_in_what_is_available():
    meter = PodMeter(Shell([*HOST, "0, GPU-0, [N/A], 580.65, NVIDIA GB10"], sample(9000) + sample(3000)), "s", "n", 1)
    assert (meter.reading(ended=False).used, bool(meter.shortage(Watchdog()))) == (6000 * MIB, True)


@pytest.mark.parametrize(
    "cards",
    [[], ["0, GPU-0, [Insufficient Permissions], 580, A100"], ["0, GPU-0, 9, 580, A100", "1, GPU-1, 9, 580, A100"]],
)
def test_host_memory_never_passes_for_a_gpus(cards):
    meter = PodMeter(Shell(HOST + cards, sample(9000)), "s", "n", 1)
    assert (meter.source.startswith(NOT_READ), meter.reading(ended=False).used) == (True, 0)


@pytest.mark.parametrize(
    ("check", "outcome", "only_warns"),
    [
        ("cold_start", "slow_start", True),
        ("cold_start", "pass", True),
        ("cold_start", "crash", False),
        ("cold_start", "error", False),
        ("speedup", "low_speedup", True),
        ("soak", "decay.speed", True),
        ("soak", "memory_leak", False),
        ("regression", "drop.throughput", True),
        ("regression", "drop.acceptance", False),
        ("identity", "inconclusive", False),
    ],
)
def test_through_a_port_forward_only_clocks_stop_gating(check, outcome, only_warns):
    judgement = Judgement(outcome, "") if outcome in ("pass", "error", "inconclusive") else failure(outcome, "", {})
    assert through_a_port_forward(judgement, installed_checks()[check]).advisory == only_warns


@pytest.mark.parametrize(
    ("peaks", "limits", "verdict"),
    [
        ((0, 0), {}, "inconclusive"),
        ((0, 5), {"max_peak": "1 GiB"}, "inconclusive"),
        ((5, 0), {"max_over_baseline": "1 B"}, "inconclusive"),
        ((5, 0), {}, "pass"),
    ],
)
def test_memory_that_was_not_read_is_never_taken_for_none(peaks, limits, verdict):
    def ladder(peak):
        rung = Rung(traffic=traffic([reply(first_token=0.1)], 1), planned=1, peak=peak, least_free=0)
        source = "nvidia-smi in the pod" if peak else f"{NOT_READ}: the image has no sh"
        return Ladder(workload="w", source=source, idle=0, rungs=(rung,), timeline=())

    judgement = stays_under_ceiling(arms(*map(ladder, peaks)), MemorySettings(**limits))
    assert (judgement.verdict, "no sh" in judgement.summary) == (verdict, verdict == "inconclusive")
