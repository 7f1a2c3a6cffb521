import pytest
from evidence import arms, found, recorded, reply, server, traffic, warned

from specconform._evidence.run import Fault
from specconform._evidence.traffic import SpecDecodeCounts
from specconform.checks.memory.evidence import Control, Ladder, Load, Pressure, Rung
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


def long_pair(accepted, alike=("a", "b"), alone=36, **fields):
    """Two long prompts at once, on an engine that counts drafts by reply."""
    counts = [SpecDecodeCounts(steps=12, proposed=36, accepted=each) for each in (*accepted, alone)]
    replies = [reply(name, count=48, prompt_tokens=16_000, drafts=own) for name, own in zip("ab", counts, strict=False)]
    control = Control(traffic=traffic([reply(count=48)], drafts=counts[-1]), alike=alike)
    load = Load(kind="together", traffic=traffic(replies, 2), peak=73 * GIB, controls=(control,))
    return OURS.model_copy(update={"pressure": Pressure(loads=(load,), **fields)})


@pytest.mark.parametrize(
    ("pressed", "findings", "warnings", "gaps"),
    [
        (long_pair([0, 0]), {"acceptance_collapse.long_prompts_together": 2}, [], 0),
        (long_pair([36, 0]), {"acceptance_collapse.long_prompts_together": 1}, [], 0),
        (long_pair([30, 20]), {}, [], 0),
        (long_pair([0, 0], alike=()), {}, [], 1),
        (long_pair([0, 0], alone=1), {}, [], 1),
        (long_pair([0, 0], adaptive=True), {}, ["acceptance_collapse.long_prompts_together"], 0),
    ],
)
def test_long_prompts_in_company_are_held_to_the_same_reply_alone(pressed, findings, warnings, gaps):
    judgement = stays_under_ceiling(arms(pressed, THEIRS), MemorySettings())
    assert (found(judgement), warned(judgement), len(judgement.left_out)) == (findings, warnings, gaps)
    assert judgement.verdict == ("fail" if findings else "pass")


def test_the_ceiling_holds_under_pressure_too():
    judgement = stays_under_ceiling(arms(long_pair([36, 36]), THEIRS), MemorySettings(max_peak="72 GiB"))
    assert (found(judgement), judgement.metrics["peak_bytes"]) == ({"over_ceiling.peak": 1}, 72 * GIB)


@pytest.mark.parametrize(
    ("ours", "theirs", "verdict"),
    [
        ("request", None, "fail"),
        ("error", None, "fail"),
        ("crash", "request", "fail"),
        ("request", "request", "pass"),
        ("stall", "crash", "pass"),
    ],
)
def test_a_failure_with_a_full_cache_is_red_unless_the_baseline_fares_as_badly(ours, theirs, verdict):
    def overfull(ladder, kind):
        sent = traffic([reply(error="no room" if kind else None)] * 4, 4)
        load = Load(kind="overfull", traffic=sent, peak=GIB, fault=kind and Fault(kind=kind, message="no room"))
        return ladder.model_copy(update={"pressure": Pressure(loads=(load,))})

    judgement = stays_under_ceiling(arms(overfull(OURS, ours), overfull(THEIRS, theirs)), MemorySettings())
    assert (judgement.verdict, len(judgement.findings)) == (verdict, 1)


@pytest.mark.parametrize(("theirs", "findings"), [(0, {"lost_text.under_load": 9}), (7, {})])
def test_replies_that_end_early_are_red_unless_the_baselines_do(theirs, findings):
    def ending(count):
        return ladder(rung(1, 60), rung(64, 66).model_copy(update={"ended_early": ("p",) * count}))

    judgement = stays_under_ceiling(arms(ending(9), ending(theirs)), MemorySettings())
    assert (found(judgement), judgement.concurrency) == (findings, 64 if findings else None)
