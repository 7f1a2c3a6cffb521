import random
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest
from evidence import arms, found, reply, server, traffic, warned
from harness import toy_matrix

from specconform._evidence.run import Boot, Gpu, Hardware
from specconform._evidence.traffic import SpecDecodeCounts, total
from specconform._evidence.verdict import Finding, Result
from specconform._matrix.checks import installed_checks
from specconform._matrix.matrix import Matrix
from specconform.checks._shared.comparison import CaseInRun, by_test
from specconform.checks._shared.measures import Measure
from specconform.checks.acceptance.evidence import Acceptance, AcceptanceSample
from specconform.checks.identity.evidence import Outputs
from specconform.checks.regression.judge import BothRuns, OtherCases, no_worse, to_confirm
from specconform.checks.regression.notes import over_all_loads
from specconform.checks.regression.settings import RegressionSettings
from specconform.checks.speedup.evidence import Speeds, SpeedSample

TRIALS = 200


def matrix(device="gpu", **options):
    text = toy_matrix(device=device, checks=installed_checks(), **options)
    return Matrix.restore(Path("m.toml"), tomllib.loads(text))


def machine(gpu="H100", uuid="a", driver="580"):
    return Hardware(cpu="Xeon", cores=8, memory=1, gpus=(Gpu(index=0, uuid=uuid, name=gpu),), driver=driver)


MATRIX = matrix()


def finding(code, count=1, of=100, **fields):
    return Finding(code=code, summary=code, count=count, of=of, **fields)


def result(check, verdict="pass", summary="", level="gate", **fields):
    fields.setdefault("findings", (finding("crash"),) if verdict == "fail" else ())
    load = {"workload": "code", "concurrency": 1} if check in ("acceptance", "speedup") else {}
    return Result(case="toy-m-good-k3", check=check, verdict=verdict, summary=summary, level=level, **load | fields)


def side(*results, matrix=MATRIX, hardware=None, record=None, **evidence):
    (case,) = matrix.cases.values()
    return CaseInRun("monday", matrix, case, record or server(), hardware or machine(), by_test(results), evidence)


def compare(old, new, narrowed=False, **limits):
    return no_worse(BothRuns(old, new, RegressionSettings(**limits), narrowed))


def accepting(counts, together=1, own_counts=True, prefix="p", text=(), verdict="pass", **rest):
    """`counts` has the drafts of each request. `text` is every reply's, or a list with one for each."""
    texts = text if isinstance(text, list) else [text] * len(counts)
    replies = [
        reply(f"{prefix}{i}", count=128, tokens=texts[i], drafts=d if own_counts else None)
        for i, d in enumerate(counts)
    ]
    starts = range(0, len(counts), together)
    waves = [traffic(replies[i : i + together], together, total(counts[i : i + together])) for i in starts]
    evidence = Acceptance(samples=(AcceptanceSample(workload="code", concurrency=1, waves=tuple(waves)),))
    return side(result("acceptance", verdict, metrics={"requests": 1}), acceptance=arms(evidence), **rest)


def drafts_of(length, share_of_steps=1):
    steps = round(128 / length * share_of_steps)
    return SpecDecodeCounts(steps=steps, proposed=4 * steps, accepted=round(steps * (length - 1)))


def lengths(luck, requests, scale=1.0):
    """Prompts differ threefold, and each run gets other text for a prompt: 7% noise, as 50 steps of k = 4 have."""
    return [drafts_of((1.5 + 0.3 * (7 * i % 10)) * scale * luck.gauss(1, 0.07)) for i in range(requests)]


def timed(luck, requests, slowdown=1.0, noise=0.08, machine_pace=1.0, **rest):
    def arm(pace):
        replies = [
            reply(f"p{i}", seconds=pace * machine_pace * (1 + i % 3) * luck.lognormvariate(0, noise))
            for i in range(requests)
        ]
        return Speeds(samples=(SpeedSample(workload="code", concurrency=1, rounds=(traffic(replies),)),))

    return side(result("speedup", metrics={"speedup": 2.0}), speedup=arms(arm(0.5 * slowdown), arm(1)), **rest)


def reds(make_pair):
    luck = random.Random(1)
    return sum(compare(*make_pair(luck)).verdict != "pass" for _ in range(TRIALS))


@pytest.mark.parametrize(("scale", "fewest", "most"), [(1, 0, 0), (0.85, 0.99 * TRIALS, TRIALS)])
def test_accept_length_at_the_standard_profiles_smallest_sample(scale, fewest, most):
    assert fewest <= reds(lambda luck: (accepting(lengths(luck, 30)), accepting(lengths(luck, 45, scale)))) <= most


@pytest.mark.parametrize(
    ("slowdown", "noise", "fewest", "most"), [(1, 0.08, 0, 0), (1, 0.5, 0, 2), (1 / 0.8, 0.05, 0.99 * TRIALS, TRIALS)]
)
def test_speedup_at_the_standard_profiles_smallest_sample(slowdown, noise, fewest, most):
    assert fewest <= reds(lambda luck: (timed(luck, 24, 1, noise), timed(luck, 16, slowdown, noise))) <= most


def on_three_loads(*slowdowns):
    def arm(paces):
        rounds = [(traffic(reply(f"p{i}", seconds=pace) for i in range(16)),) for pace in paces]
        return Speeds(
            samples=tuple(SpeedSample(workload=n, concurrency=1, rounds=r) for n, r in zip(names, rounds, strict=True))
        )

    names = "chat", "code", "tools"
    results = (result("speedup", workload=name, metrics={"speedup": 2.0}) for name in names)
    return side(*results, speedup=arms(arm([0.5 * each for each in slowdowns]), arm([1] * 3)))


@pytest.mark.parametrize(
    ("slowdowns", "verdict", "said"),
    [
        ((1, 1.14, 1), "pass", "speedup on code: speedup down 12%"),
        ((1, 1.25, 1), "fail", "speedup on code: speedup down 20%, from 2 to 1.6"),
        ((1.14, 1.14, 1.14), "fail", "speedup over all loads down 12%, from 2 to 1.75; the worst is"),
        (
            (1.14, 1.14, 2.5),
            "fail",
            "speedup over all loads down 32%, from 2 to 1.35; the worst is speedup on tools, down 60%",
        ),
    ],
)
def test_one_load_among_several_may_drift_further_than_all_of_them(slowdowns, verdict, said):
    judgement = compare(on_three_loads(1, 1, 1), on_three_loads(*slowdowns))
    assert judgement.verdict == verdict
    assert (judgement.summary if verdict == "fail" else judgement.warnings[0].summary).startswith(said)


def test_a_noisy_load_does_not_hide_a_drop_in_the_others():
    loads = [Measure("speedup", 2, 1.74, gates=True, relative_margin=margin) for margin in (0.02, 0.02, 0.02, 0.3)]
    assert over_all_loads(loads).sure


def test_a_pass_says_what_drop_it_would_have_caught():
    steady, noisy = (compare(*(timed(random.Random(seed), 16, noise=n) for seed in (0, 1))) for n in (0, 0.2))
    assert steady.detection_limit == "any new finding; a drop of 10% in speedup; a drop of 20% in request tokens per s"
    assert 30 < int(noisy.detection_limit.split("%")[0].split()[-1]) < 60


def test_only_shared_prompts_count():
    easy, hard = [drafts_of(4)] * 5, [drafts_of(1.2)] * 20
    judgement = compare(accepting(easy), accepting(easy + hard))
    assert (judgement.verdict, judgement.compared[0].now, judgement.compared[0].ratio_interval) == ("pass", 4, [1, 1])


def test_requests_pair_with_an_engine_that_counts_only_waves():
    old, new = accepting([drafts_of(4)] * 12, 4), accepting([drafts_of(3)] * 16, 4, own_counts=False)
    assert compare(old, new).summary == "acceptance on code: accept length down 25%, from 4 to 3"
    assert compare(old, new, max_drop=0.3).verdict == "pass"


def test_on_a_few_requests_a_large_drop_fails_if_the_text_is_the_same_and_is_otherwise_no_pass():
    def against(scales, text):
        return compare(
            accepting([drafts_of(4)] * 4, text=(1,)), accepting([drafts_of(4 * s) for s in scales], text=text)
        )

    assert against([1, 0.5, 1, 0.5], (1,)).verdict == "fail"
    assert against([1, 0.5, 1, 0.5], (2,)).verdict == "inconclusive"
    slight = against([1, 0.6, 1, 1], (2,))
    assert (slight.verdict, warned(slight)) == ("pass", ["drop.acceptance"])


@pytest.mark.parametrize(("scale", "verdict"), [(1, "pass"), (0.85, "fail")])
def test_two_rewritten_replies_do_not_hide_a_drop_in_the_others(scale, verdict):
    now = [drafts_of(length * scale) for length in (*[3] * 8, 1.8, 5)]
    judgement = compare(accepting([drafts_of(3)] * 10, text=(1,)), accepting(now, text=[(1,)] * 8 + [(2,)] * 2))
    assert (judgement.verdict, "of unchanged replies down" in judgement.summary) == (verdict, verdict == "fail")


def test_shorter_drafts_that_come_more_often_only_warn():
    assert compare(accepting([drafts_of(4, 0.2)] * 9), accepting([drafts_of(3)] * 9)).verdict == "pass"


def test_other_prompts_are_no_evidence():
    judgement = compare(accepting([drafts_of(3)] * 9), accepting([drafts_of(3)] * 9, prefix="q"))
    assert (judgement.verdict, "share too few prompts" in judgement.summary) == ("inconclusive", True)


def test_a_workload_of_another_shape_is_not_the_same_prompts():
    longer = matrix(workloads="workloads.code.input_tokens = 8000")
    assert (
        compare(accepting([drafts_of(3)] * 9), accepting([drafts_of(2)] * 9, matrix=longer)).verdict == "inconclusive"
    )


@pytest.mark.parametrize("share_of_steps", [0.5, 0])
def test_drafting_less_often_fails_though_there_is_no_floor_and_the_length_holds(share_of_steps):
    old, new = (accepting([drafts_of(4, share)] * 9, verdict="skipped") for share in (1, share_of_steps))
    judgement = compare(old, new)
    assert (judgement.verdict, judgement.metrics["drops"], judgement.warnings) == ("fail", 1, ())
    assert "tokens per step down" in judgement.summary


@pytest.mark.parametrize(
    ("pace", "failed", "warnings"),
    [(1.05, {}, []), (1.18, {}, ["drop.throughput"]), (4 / 3, {"drop.throughput": 1}, [])],
)
def test_an_engine_that_is_slower_in_both_arms_fails_from_a_third_and_is_timed_again(pace, failed, warnings):
    old, new = timed(random.Random(0), 16), timed(random.Random(0), 16, machine_pace=pace)
    assert (found(compare(old, new)), warned(compare(old, new))) == (failed, warnings)
    assert len(to_confirm(BothRuns(old, new, RegressionSettings()))) == len(failed)


def test_a_speedup_that_falls_because_the_baseline_got_faster_only_warns():
    judgement = compare(timed(random.Random(0), 16), timed(random.Random(0), 16, 2, machine_pace=0.5))
    assert (judgement.verdict, warned(judgement)) == ("pass", ["drop.speedup"])


@pytest.mark.parametrize(("slowdown", "verdict"), [(1.35, "pass"), (2, "fail")])
def test_a_quick_sample_on_a_cpu_allows_for_a_burst_of_other_work(slowdown, verdict):
    old, new = (timed(random.Random(0), 4, each, matrix=matrix("cpu")) for each in (1, slowdown))
    assert compare(old, new).verdict == verdict


def test_clocks_are_compared_on_the_same_kind_of_card_only():
    old = timed(random.Random(0), 16)
    twin = compare(old, timed(random.Random(0), 16, 2, hardware=machine(uuid="b", driver="590")))
    assert (twin.verdict, twin.changes) == ("fail", ("driver: 580 -> 590",))
    other = compare(old, timed(random.Random(0), 16, 2, hardware=machine("A10")))
    assert (other.verdict, other.compared, other.changes) == ("pass", (), ("hardware: H100, Xeon -> A10, Xeon",))
    assert warned(other) == ["not_compared.clocks"]


def test_timings_through_a_port_forward_are_no_standard_for_direct_ones():
    old = timed(random.Random(0), 16, 2, record=server().model_copy(update={"forwarded": True}))
    judgement = compare(old, timed(random.Random(0), 16, 2))
    assert (judgement.compared, warned(judgement)) == ((), ["not_compared.clocks"])


def failing(*findings, check="identity", **fields):
    return side(result(check, "fail", findings=findings, **fields))


def test_new_findings_are_counted_and_what_was_fixed_is_named():
    old = side(result("identity"), result("state"), result("stopping", "fail"), result("logprobs", "fail"))
    crashes = [result(check, "fail", known_issue="it does") for check in ("identity", "state")]
    judgement = compare(old, side(*crashes, result("stopping"), result("logprobs", "fail")))
    assert (found(judgement), judgement.metrics["fixed"]) == ({"new_finding": 2}, 1)
    assert [(row.check, row.status) for row in judgement.compared][-1] == ("stopping", "fixed")


def test_an_old_finding_does_not_hide_another_in_the_same_check():
    short, batched = finding("wrong_token.short_prompt"), finding("wrong_token.batched")
    one, two = failing(short), failing(short, batched, known_issue="any")
    assert (found(compare(one, two)), found(compare(two, two))) == ({"new_finding": 1}, {})
    assert (compare(two, one).verdict, compare(two, one).metrics["fixed"]) == ("pass", 1)


@pytest.mark.parametrize(
    ("then", "now", "grown"),
    [
        ((1, 118), (3, 118), False),
        ((1, 118), (9, 118), True),
        ((1, 6), (6, 6), True),
        ((43, 118), (52, 118), False),
        ((457, 2348), (600, 2348), False),
        ((457, 2348), (1200, 2348), True),
        ((4, 20), (24, 118), False),  # a larger profile
    ],
)
def test_a_finding_fails_once_it_is_clearly_larger(then, now, grown):
    old, new = (failing(finding("wrong_token.alone", *count)) for count in (then, now))
    assert found(compare(old, new)) == ({"grown_finding": 1} if grown else {})


@pytest.mark.parametrize(("then", "now", "grown"), [(1, 2, False), (1, 3, True), (2, 3, False), (2, 4, True)])
def test_short_prompts_are_no_sample_so_two_more_lengths_are_growth(then, now, grown):
    old, new = (failing(finding("wrong_token.short_prompt", count, 6)) for count in (then, now))
    assert found(compare(old, new)) == ({"grown_finding": 1} if grown else {})


@pytest.mark.parametrize(
    ("code", "wrong", "grown"), [("alone", 25, False), ("alone", 170, True), ("short_prompt", 170, False)]
)
def test_as_many_outputs_with_far_more_wrong_tokens_are_growth(code, wrong, grown):
    same = finding(f"wrong_token.{code}", 4, 14)
    old, new = (failing(same, metrics={"wrong_tokens": count, "tokens": 600}) for count in (4, wrong))
    assert found(compare(old, new)) == ({"grown_finding": 1} if grown else {})


@pytest.mark.parametrize(("speed", "verdict"), [(90.0, "pass"), (25.0, "inconclusive")])
def test_a_slow_server_on_a_busy_host_is_no_pass(speed, verdict):
    quiet = result("speedup", metrics={"speedup": 2.0, "output_tokens_per_s": 100.0})
    busy = result("speedup", "inconclusive", level="warn", metrics={"contention": "cpu", "output_tokens_per_s": speed})
    old, new = (side(result("state"), each, speedup=arms(Speeds(samples=()))) for each in (quiet, busy))
    assert compare(old, new).verdict == verdict


def test_a_finding_in_both_arms_fails_only_when_it_is_new():
    shared = side(result("identity", findings=(finding("wrong_token.alone", arm="both"),)))
    assert (found(compare(side(result("identity")), shared)), found(compare(shared, shared))) == (
        {"new_finding": 1},
        {},
    )
    assert found(compare(shared, failing(finding("wrong_token.alone")))) == {"new_finding": 1}


def test_a_check_that_crashed_has_fixed_nothing():
    crashed = failing(finding("crash"), metrics={"fault": "crash"})
    assert compare(failing(finding("wrong_token.alone")), crashed).metrics["fixed"] == 0


def test_a_new_failure_that_only_warns_decides_nothing_and_an_excused_clock_is_timed_again():
    old, slow = side(result("cold_start")), (finding("slow_start"),)
    judgement = compare(old, failing(*slow, check="cold_start", level="warn"))
    assert (judgement.verdict, [row.status for row in judgement.compared]) == ("pass", ["warn"])
    runs = BothRuns(old, failing(*slow, check="cold_start", known_issue="it varies"), RegressionSettings())
    assert (found(no_worse(runs)), [test.check for test in to_confirm(runs)]) == ({"new_finding": 1}, ["cold_start"])


def test_a_partial_or_red_approved_run_is_said_and_is_no_precedent():
    old = replace(side(result("state")), red=("stopping",))
    assert warned(compare(old, side(result("state"), result("identity")))) == [
        "red_approved_run",
        "partial_approved_run",
    ]
    assert found(compare(old, side(result("state"), result("identity", "fail", known_issue="any")))) == {
        "new_finding": 1
    }


@pytest.mark.parametrize(
    ("code", "count", "wanted"),
    [("wrong_token.alone", 2, {}), ("wrong_token.alone", 60, {"grown_finding": 1}), ("crash", 1, {"new_finding": 1})],
)
def test_a_case_that_the_approved_run_did_not_judge_is_held_to_its_other_cases(code, count, wanted):
    others = OtherCases("monday", [result("identity", "fail", findings=(finding("wrong_token.alone"),))], planned=True)
    new = failing(finding(code, count), known_issue="any")
    judgement = no_worse(BothRuns(None, new, RegressionSettings(), others=others))
    assert (found(judgement), warned(judgement)) == (wanted, ["partial_approved_run"])


def test_memory_and_cold_start_warn_but_a_lower_safe_concurrency_fails():
    def measured(verdict="pass", safe=64, kv=1000, peak=2**30, cold=0.9):
        memory = {"highest_safe_concurrency": safe, "kv_tokens": kv, "peak_bytes": peak}
        ratio = {"ratio": cold, "ratio_interval": [cold - 0.05, cold + 0.05]}
        return side(result("memory", verdict, metrics=memory), result("cold_start", metrics=ratio))

    worse = compare(measured(), measured(kv=800, peak=2**31, cold=0.6))
    assert (worse.verdict, warned(worse)) == ("pass", ["drop.memory", "drop.memory", "drop.cold_start"])
    assert compare(measured(), measured(safe=32)).verdict == "pass"
    assert compare(measured("fail"), measured("fail", safe=60)).verdict == "fail"
    assert compare(measured("fail"), measured("fail", safe=None)).verdict == "fail"


def test_changed_greedy_output_warns():
    def writing(*outputs):
        phase = traffic([reply(f"p{i}", tokens=tokens) for i, tokens in enumerate(outputs)])
        return side(result("identity"), identity=arms(Outputs(prompts={}, phases=(phase,))))

    judgement = compare(writing((1, 2), (3, 4), (5, 6)), writing((1, 2, 9), (3, 5)))
    assert (judgement.verdict, warned(judgement), judgement.metrics["outputs_changed"]) == (
        "pass",
        ["rewritten_outputs"],
        1,
    )


@pytest.mark.parametrize(
    ("then", "now", "narrowed", "verdict"),
    [
        (result("state"), [], False, "pass"),  # the matrix still has it
        (result("state"), [result("state", "skipped", level="off")], True, "fail"),
        (result("state"), [result("state", "unsupported")], False, "fail"),
        (result("state", "unsupported"), [result("state", "unsupported")], False, "pass"),
        (result("soak"), [], False, "fail"),
        (result("soak"), [], True, "pass"),
        (result("speedup", workload="chat"), [result("speedup")], True, "fail"),
        (result("speedup", concurrency=7), [], False, "fail"),
    ],
)
def test_a_test_is_missing_unless_the_selection_left_it_out(then, now, narrowed, verdict):
    judgement = compare(side(result("stopping"), then), side(result("stopping"), *now), narrowed)
    assert (judgement.verdict, "no longer judged" in judgement.summary) == (verdict, verdict == "fail")


@pytest.mark.parametrize(
    ("limit", "verdict"),
    [('cold_start.workload = "repetitive"', "pass"), ("acceptance.min_rate.repetitive = 0.5", "fail")],
)
def test_acceptance_on_repetitive_prompts_is_gone_only_if_the_approved_matrix_asked_for_it(limit, verdict):
    then = Matrix.restore(Path("m.toml"), MATRIX.tables() | {"checks": tomllib.loads(limit)})
    old = side(result("stopping"), result("acceptance", workload="repetitive"), matrix=then)
    assert compare(old, side(result("stopping"))).verdict == verdict


def test_a_new_case_is_skipped_a_lost_one_fails_and_nothing_in_common_is_no_pass():
    one = side(result("state"))
    assert [compare(*pair).verdict for pair in [(None, one), (one, None), (one, side(result("state", "error")))]] == [
        *("skipped", "fail", "inconclusive")
    ]


def test_an_acceptance_holds_only_for_the_run_that_it_names():
    old = side(result("state"))
    assert compare(old, None, supersedes="monday").advisory
    lapsed = compare(replace(old, run_id="tuesday"), None, supersedes="monday")
    assert (lapsed.advisory, 'supersedes = "tuesday"' in lapsed.details) == (False, True)


def test_changes_name_the_image_and_flags_but_not_ports_or_folders():
    def booted(image, *flags):
        boot = Boot(command=("serve", *flags), env={}, log="", image=image)
        return side(result("state"), record=server().model_copy(update={"boots": (boot,)}))

    old = booted("v1@sha256:a", "--port", "1", "-m", "/a/m.gguf", "--seed", "-1", "--eager")
    new = booted("v2@sha256:b", "--port", "2", "-m", "/b/m.gguf", "--seed", "0")
    assert compare(old, new).changes == (
        "image: v1@sha256:a -> v2@sha256:b",
        "flags: removed --seed -1, removed --eager, added --seed 0",
    )


def test_changes_name_the_samples_that_a_budget_cut():
    cut = side(result("state"), record=server().model_copy(update={"shares": {"state": 0.2}}))
    (change,) = compare(cut, side(result("state"))).changes
    assert "state" in change
