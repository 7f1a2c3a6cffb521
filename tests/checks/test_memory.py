import pytest
from evidence import arms, recorded, reply, server, traffic, warned

from specconform._evidence.run import Fault
from specconform.checks.memory.evidence import Ladder, Rung
from specconform.checks.memory.judge import stays_under_ceiling
from specconform.checks.memory.settings import MemorySettings

GIB = 2**30


def rung(concurrency, gib, *, at_once=None, failed=0, tainted=False, preemptions=None):
    replies = [
        reply(
            first_token=0.1,
            started=2 * (index // (at_once or concurrency)),
            error="cut off" if index < failed else None,
        )
        for index in range(concurrency)
    ]
    sent = traffic(replies, concurrency, preemptions=preemptions)
    return Rung(traffic=sent, planned=concurrency, peak=gib * GIB, least_free=GIB, tainted=tainted)


def ladder(*rungs):
    return Ladder(workload="w", source="NVML", idle=GIB, rungs=rungs, timeline=((0, GIB),))


OURS, THEIRS = ladder(rung(1, 60), rung(64, 66), rung(128, 72)), ladder(rung(1, 58), rung(64, 60), rung(128, 62))


@pytest.mark.parametrize(
    ("limits", "verdict", "safe"),
    [
        ({}, "pass", 128),
        ({"max_peak": "72 GiB"}, "pass", 128),
        ({"max_peak": "72 GB"}, "fail", 64),
        ({"max_peak": "50 GiB"}, "fail", None),
        ({"max_over_baseline": "10 GiB"}, "pass", 128),
        ({"max_over_baseline": "5 GiB"}, "fail", 1),
    ],
)
def test_ceilings_name_the_highest_safe_concurrency(limits, verdict, safe):
    judgement = stays_under_ceiling(arms(OURS, THEIRS), MemorySettings(**limits))
    assert (judgement.verdict, judgement.metrics["highest_safe_concurrency"]) == (verdict, safe)
    assert judgement.metrics["over_baseline_bytes"] == 10 * GIB


def test_a_watchdog_trip_keeps_its_partial_figures_marked():
    partial = ladder(rung(64, 100), rung(128, 118, failed=43, tainted=True))
    killed = recorded(partial, fault=Fault(kind="watchdog", message="the watchdog killed the server"))
    judgement = stays_under_ceiling(arms(killed, THEIRS), MemorySettings())
    assert (judgement.verdict, judgement.concurrency, judgement.metrics["tainted_concurrency"]) == ("fail", 128, 128)
    assert judgement.summary == (
        "at concurrency 128, with 85 of 128 requests done: the watchdog killed the server; "
        "the highest safe concurrency is 64"
    )


def test_one_failed_request_fails():
    assert stays_under_ceiling(arms(ladder(rung(64, 60, failed=1)), THEIRS), MemorySettings()).verdict == "fail"


def test_missing_evidence_is_never_a_pass():
    crashed = recorded(None, fault=Fault(kind="boot", message="exited"))
    assert stays_under_ceiling(arms(OURS, crashed), MemorySettings(max_over_baseline="1 TiB")).verdict == "inconclusive"
    assert stays_under_ceiling(arms(ladder(rung(1, 0)), THEIRS), MemorySettings()).verdict == "inconclusive"
    assert stays_under_ceiling(arms(recorded(OURS, finished=False), THEIRS), MemorySettings()).verdict == "error"


def test_lost_capacity_preemptions_and_queueing_warn():
    pressed = ladder(rung(128, 72, at_once=48, preemptions=7))
    judgement = stays_under_ceiling(
        arms(pressed, THEIRS, server=server(600), baseline_server=server(1000)), MemorySettings()
    )
    assert judgement.verdict == "pass"
    assert (warned(judgement), judgement.metrics["kv_loss"]) == (["kv_loss", "preemption", "queueing"], 0.4)
    assert (
        stays_under_ceiling(
            arms(OURS, THEIRS, server=server(984), baseline_server=server(1000)), MemorySettings()
        ).warnings
        == ()
    )


def test_a_pass_states_the_rarest_failure_that_its_top_rung_would_show():
    judgement = stays_under_ceiling(arms(OURS, THEIRS), MemorySettings())
    assert judgement.detection_limit == "1 in 28 requests failing at concurrency 128"
