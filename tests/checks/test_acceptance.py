from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from evidence import arms, case, reply, traffic, warned

from specconform._evidence.traffic import SpecDecodeCounts
from specconform._matrix.profiles import Sizes
from specconform._matrix.schema import Workload
from specconform.checks.acceptance.evidence import Acceptance, AcceptanceSample
from specconform.checks.acceptance.judge import judge_sample, reaches_floor
from specconform.checks.acceptance.probe import sample_until_clear


def judge(accepted, checks="", *, workload="chat", method="draft", steps=20, proposed=60, tokens=(), per_position=()):
    """One request for each number of accepted tokens; None for a request with no counters."""
    counts = [
        each
        if each is None
        else SpecDecodeCounts(steps=steps, proposed=proposed, accepted=each, per_position=per_position)
        for each in accepted
    ]
    waves = tuple(traffic([reply(tokens=tokens)], drafts=drafts) for drafts in counts)
    evidence = Acceptance(samples=(AcceptanceSample(workload=workload, concurrency=1, waves=waves),))
    return reaches_floor(arms(evidence), case(checks, method), workload, 1)


def test_length_rate_and_positions_come_from_the_counts():
    judgement = judge([40] * 5, per_position=(17, 13, 10))
    metrics = judgement.metrics
    assert (judgement.verdict, metrics["length"], metrics["rate"]) == ("pass", 3, 0.6667)
    assert metrics["per_position"] == [0.85, 0.65, 0.5]


def test_each_workload_has_its_own_floor():
    assert [judge([5] * 5, workload=name).verdict for name in ("chat", "code")] == ["fail", "pass"]
    limits = "acceptance.min_length = { code = 2.5 }"
    assert [judge([20] * 5, limits, workload=name).verdict for name in ("chat", "code")] == ["pass", "fail"]


def test_a_rate_floor_is_judged_too():
    assert [judge([30] * 5, f"acceptance.min_rate = {rate}").verdict for rate in (0.45, 0.55)] == ["pass", "fail"]


def test_a_perfect_rate_on_one_token_a_request_does_not_pass():
    judgement = judge([1] * 5, steps=60, proposed=1)
    assert (judgement.verdict, judgement.metrics["rate"]) == ("fail", 1)


@pytest.mark.parametrize("accepted", [[0, 1, 30, 2], [40], [40, None, 40]])
def test_a_mean_above_the_floor_is_not_enough(accepted):
    assert judge(accepted).verdict == "inconclusive"


def test_a_lookup_method_need_only_work_where_text_repeats():
    nothing = {"method": "ngram", "steps": 0, "proposed": 0}
    assert judge([0] * 5, **nothing).verdict == "skipped"
    assert judge([0] * 5, "acceptance.min_length = 1.1", **nothing).verdict == "fail"
    assert judge([0] * 5, workload="repetitive", **nothing).verdict == "fail"
    assert [judge([n] * 5, workload="repetitive", method="ngram").verdict for n in (0, 9)] == ["fail", "pass"]


def test_replies_that_end_at_once_are_no_fault_of_the_drafter_and_more_are_sent():
    def send(numbers):
        for number in numbers:
            drafts = SpecDecodeCounts(steps=20, proposed=60, accepted=40) if number >= 4 else SpecDecodeCounts()
            yield traffic([reply(count=61 if drafts.steps else 1)], drafts=drafts)

    job = SimpleNamespace(case=case(), sizes=Sizes("quick", "cpu"), sampler=Mock())
    job.sampler.workload.return_value, job.sampler.distinct.return_value = Workload(), 100
    sample = sample_until_clear(job, "chat", 1, send)
    assert (len(sample.waves), judge_sample(sample, case()).verdict) == (6, "pass")
    silent = judge_sample(sample.model_copy(update={"waves": sample.waves[:4]}), case())
    assert (silent.verdict, "ended all 4 replies at once" in silent.summary) == ("inconclusive", True)


def test_looping_text_is_called_out():
    assert warned(judge([60] * 5, tokens=(9, 8, 7, *[1, 2, 3] * 20))) == ["looping_replies"]
    assert judge([60] * 5, tokens=tuple(range(63))).warnings == ()


def test_a_pass_states_the_smallest_fault_that_it_could_have_seen():
    limits = "acceptance.min_length = 2"
    assert judge([40] * 5, limits).detection_limit == "an accept length of 2.00"
    assert judge([30, 50] * 3, limits).detection_limit == "an accept length of 1.71"
    assert judge([30, 50] * 3, "acceptance.min_rate = 0.4").detection_limit == "a rate of 0.29"
    assert judge([9] * 5, workload="repetitive", method="ngram").detection_limit == "no draft being accepted"
