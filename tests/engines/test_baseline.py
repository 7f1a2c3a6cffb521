from specconform._evidence.run import ServerRecord, ServerSettings
from specconform._matrix.matrix import Matrix
from specconform._report.names import differences
from specconform._runner import plan

MATRIX = """
engines.sglang = { command = "sglang", args = ["--shared"], env.BOTH = 1 }
models.m.path = "a/b"
drafts.d = { method = "mtp", k = 3, args = ["--speculative-only"], env.DRAFT = 1 }
"""


def test_the_baseline_has_nothing_of_the_draft_but_the_limits_that_it_imposed(tmp_path):
    (tmp_path / "m.toml").write_text(MATRIX)
    matrix = Matrix.load(tmp_path / "m.toml")
    baseline = plan.baseline(
        matrix, matrix.cases["sglang-m-d-k3"], ServerSettings(version="1", context=4096, max_sequences=48)
    )
    assert " ".join(baseline.flags("h", "p")).endswith("--context-length 4096 --max-running-requests 48 --shared")
    assert not [flag for flag in baseline.flags("h", "p") if "speculative" in flag]
    assert ("BOTH" in baseline.environment(), "DRAFT" in baseline.environment()) == (True, False)


def test_a_flag_that_needs_speculation_does_not_reach_the_baseline(tmp_path):
    flag = "--per-request-spec-decode-metrics"
    (tmp_path / "m.toml").write_text(MATRIX.replace("sglang", "vllm").replace('"--shared"', f'"{flag}", "summary"'))
    matrix = Matrix.load(tmp_path / "m.toml")
    (case,) = matrix.cases.values()
    arms = plan.speculative(matrix, case), plan.baseline(matrix, case, None)
    assert [{flag, "summary"} & set(arm.flags("h", "p")) for arm in arms] == [{flag, "summary"}, set()]


def test_what_still_differs_is_shown():
    ours = ServerSettings(version="1", context=64, kv_tokens=1, other={"async_scheduling": "disabled"})
    theirs = ServerSettings(
        version="1", context=64, kv_tokens=2, other={"async_scheduling": "enabled", "model_runner": "V2"}
    )
    assert differences(ServerRecord(id="a", settings=ours), ServerRecord(id="b", settings=theirs)) == [
        "async_scheduling is disabled against enabled",
        "model_runner is the default against V2",
    ]
