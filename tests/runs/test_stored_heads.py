"""Real SGLang and vLLM on a GPU, with EAGLE3, DFlash and DSpark, from stored runs."""

import pytest
from evidence import unpack

NOT_STRICT = {"schema_violation.tool_call": None}  # the recording probe's fault: see stored/README.md
STOPS = {"extra_text.stop_string": "sglang#31599", "wrong_text.several_stop_strings": None}


def replayed(lab, name):
    return lab.run(f"--replay={unpack(f'heads/{name}', lab.folder)}")


def reports(run):
    """For each red check, the upstream report that each of its findings looks like."""
    return {
        result["check"]: {
            finding["code"]: finding.get("upstream", "").partition(" ")[0] or None
            for finding in result["findings"]
            if finding["arm"] == "speculative"
        }
        for result in run.results()
        if result["verdict"] == "fail"
    }


@pytest.mark.parametrize(
    ("method", "penalties", "stops", "logprobs"),
    [
        ("eagle3", "sglang#33643", STOPS | {"extra_text.end_token": "sglang#31599"}, "pass"),
        ("dspark", "sglang#40244", STOPS, "unsupported"),
    ],
)
def test_sglang_writes_the_right_tokens_and_ignores_settings(lab, method, penalties, stops, logprobs):
    run = replayed(lab, f"sglang-{method}")
    ignored = dict.fromkeys(("penalty", "repetition_penalty", "min_tokens"), penalties) | {"min_p": "sglang#10617"}
    sampling = {f"ignored_setting.{name}": report for name, report in ignored.items()}
    assert reports(run) == {"sampling": sampling, "stopping": stops, "structured": NOT_STRICT}
    outcomes = run.outcomes()
    assert {outcomes[check] for check in ("identity", "acceptance", "memory", "drafting", "streaming", "state")} == {
        "pass"
    }
    assert (outcomes["logprobs"], outcomes["cold_start"]) == (logprobs, "inconclusive")  # the card was shared
    assert run.warnings(check="identity") == []  # one chat parts at "brid|ges", against "bridge"


def test_dspark_on_sglang_is_not_slow_from_empty_caches(lab):
    run = replayed(lab, "sglang-dspark-cold")
    assert (run.status, run.outcomes()) == (0, dict.fromkeys(("identity", "cold_start", "acceptance"), "pass"))


def test_dspark_on_vllm_is_right_at_both_lengths_also_when_preempted(lab):
    run = replayed(lab, "vllm-dspark")
    assert reports(run) == {}
    assert [result["exercised"]["preemptions"] for result in run.results(check="memory")] == [3, 5]
    for identity in run.results(check="identity"):
        assert identity["verdict"] == "pass"
        assert not any("preempted" in gap for gap in identity["left_out"])
    assert min(result["figures"]["length"] for result in run.results(check="acceptance")) > 1.5


def test_dflash_on_vllm_climbs_the_ladder(lab):
    run = replayed(lab, "vllm-dflash")
    assert (reports(run), run.result("dflash", "memory")["figures"]["highest_safe_concurrency"]) == ({}, 512)
    assert min(result["figures"]["length"] for result in run.results(check="acceptance")) > 1.5


def test_the_watchdog_stops_dflash_on_the_top_rung(lab):
    run = replayed(lab, "vllm-dflash-watchdog")
    assert (run.status, reports(run), run.outcomes()["identity"]) == (1, {"memory": {"watchdog": None}}, "pass")
    figures = run.result("dflash", "memory")["figures"]
    assert (figures["highest_safe_concurrency"], figures["tainted_concurrency"]) == (64, 512)
