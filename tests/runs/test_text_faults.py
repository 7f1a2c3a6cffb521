"""Each fault in how a reply ends, streams or follows a schema turns its own check red, for its own reason."""

import json
import shlex
import sys

import pytest
from harness import FAKES, Lab, codes, fault, toy_matrix

CHECKS = ("stopping", "streaming", "structured")
HEALTHY = dict.fromkeys(CHECKS, "pass")
WRITER = [sys.executable, "-S", str(FAKES / "toy_writer.py")]
# The check that each fault turns red, and every kind that it must name.
FAULTS = {
    "missed_early": ("stopping", "missed_stop"),
    "missed_spanning": ("stopping", "missed_stop"),
    "limit_hides_stop": ("stopping", "missed_stop"),
    "ids_past_stop": ("stopping", "ids_past_stop"),
    "usage_past_stop": ("stopping", "usage_past_stop"),
    "wrong_finish": ("stopping", "wrong_finish"),
    "past_end_token": ("stopping", "past_end_token wrong_finish"),
    "past_limit": ("stopping", "past_limit"),
    "lost_at_edge": ("stopping", "lost_at_edge"),
    "lost_at_limit": ("stopping", "lost_at_limit"),
    "invalid_bytes": ("stopping", "wrong_text"),
    "lost_reasoning": ("streaming", "reasoning"),
    "lost_arguments": ("streaming", "tool_calls"),
    "split_characters": ("streaming", "content tool_calls"),
    "chunks_as_usage": ("streaming", "usage"),
    "no_finish": ("streaming", "failed"),
    "doubled_brace": ("structured", "not_json"),
    "forbidden_text": ("structured", "against_schema"),
    "empty_call": ("structured", "empty_call"),
    "endless_blanks": ("structured", "never_ends"),
    "endless_call": ("structured", "never_ends"),
}
CODES = {
    "missed_stop": ("extra_text.stop_string", "wrong_text.several_stop_strings"),
    "wrong_text": "wrong_text",
    "ids_past_stop": "extra_ids.stop_string",
    "usage_past_stop": "wrong_usage.past_stop",
    "wrong_finish": "wrong_finish_reason",
    "past_end_token": "extra_text.end_token",
    "past_limit": "extra_text.token_limit",
    "lost_at_edge": "lost_text.context_edge",
    "lost_at_limit": "lost_text.token_limit",
    **{part: f"stream_mismatch.{part}" for part in ("reasoning", "tool_calls", "content", "usage")},
    "failed": "request_failed",
    "not_json": "invalid_json",
    "against_schema": "schema_violation",
    "empty_call": "empty_tool_call",
    "never_ends": "never_ends",
}
# A boot costs more than its requests, so most servers have a fault for stopping and one for another check.
PLANTED = (
    "missed_early lost_reasoning",
    "missed_spanning lost_arguments",
    "limit_hides_stop split_characters",
    "ids_past_stop chunks_as_usage",
    "usage_past_stop no_finish",
    "wrong_finish doubled_brace",
    "past_end_token forbidden_text",
    "past_limit empty_call",
    "lost_at_edge endless_blanks",
    "lost_at_limit endless_call",
    "invalid_bytes",
)
# The check, its summary, and a part of the request that is blamed.
DEATHS = {
    "crash_on_stop": ("stopping", "killed by SIGABRT", '"stop":["'),
    "hang_in_stream": ("streaming", "no token came for 3 s (timeouts.stall), and /health answers 200", '"stream":true'),
    "hang_in_grammar": ("structured", "over 8 s (timeouts.request), and /health answers 200", '"response_format"'),
    "crash_in_grammar": ("structured", "killed by SIGSEGV", '"response_format"'),
}
DEADLY = ("crash_on_stop hang_in_grammar", "hang_in_stream crash_in_grammar")
HARMLESS = ("keeps_room long_thoughts", "near_ties")
BESIDE_HABITS = "usage_past_stop lost_reasoning forbidden_text"


def name_of(faults):
    return faults.replace(" ", "_and_")


def engine(name, habits):
    return f"""
[engines.{name}]
kind = "llamacpp"
command = {json.dumps(WRITER)}
context = 512
env.HABITS = "{habits}"
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """One run: every fault on a sound engine, and a few on engines with faults or gaps of their own."""
    lab = Lab(tmp_path_factory.mktemp("text"))
    on_toy = (*HARMLESS, *PLANTED, *DEADLY, "never_accepts", "refuses_grammars")
    drafts = {name_of(faults): f'{fault(faults)}\nengines = ["toy"]' for faults in on_toy}
    drafts |= {
        "plain": 'engines = ["odd", "bare"]',
        name_of(BESIDE_HABITS): f'{fault(BESIDE_HABITS)}\nengines = ["odd"]',
    }
    tables = (
        engine("odd", "one_too_many stray_content long_lists"),
        engine("bare", "no_tools no_grammar"),
        "[timeouts]\nstall = 3\nrequest = 8",
    )
    finished = lab.run(matrix=toy_matrix(*tables, drafts=drafts, command=WRITER, engine="context = 512", checks=CHECKS))
    assert not lab.leftovers()
    assert not (lab.folder / ".hypothesis").exists()
    return finished


def results(run, draft, engine="toy", level="gate"):
    found = run.results(name_of(draft), level=level)
    return [result for result in found if result["case"].startswith(f"{engine}-")]


def outcomes(run, draft, engine="toy"):
    return {result["check"]: result["verdict"] for result in results(run, draft, engine)}


def result(run, draft, check, engine="toy"):
    return next(result for result in results(run, draft, engine) if result["check"] == check)


@pytest.mark.parametrize("name", HARMLESS)
def test_a_healthy_server_passes_with_nothing_left_out(run, name):
    assert outcomes(run, name) == HEALTHY
    assert not results(run, name, level="warn")
    for each in results(run, name):
        assert each["figures"]["accepted"] > 0
        assert name == "near_ties" or "left out" not in each["summary"]


def assert_only_these_faults(run, faults, engine="toy"):
    kinds = dict(FAULTS[name] for name in faults.split())
    assert outcomes(run, faults, engine) == HEALTHY | dict.fromkeys(kinds, "fail")
    assert {check: result(run, faults, check, engine)["figures"]["faults"] for check in kinds} == kinds
    for check, words in kinds.items():
        named = codes(result(run, faults, check, engine))
        assert all(any(code.startswith(CODES[word]) for code in named) for word in words.split())


@pytest.mark.parametrize("faults", PLANTED)
def test_one_cause_one_red(run, faults):
    assert_only_these_faults(run, faults)


@pytest.mark.parametrize("faults", DEADLY)
def test_a_crash_or_a_hang_names_its_request_and_the_other_checks_go_on(run, faults):
    deaths = [DEATHS[name] for name in faults.split()]
    assert outcomes(run, faults) == HEALTHY | {check: "fail" for check, _, _ in deaths}
    for check, cause, request in deaths:
        failed = result(run, faults, check)
        assert cause in failed["summary"]
        assert request in failed["details"]
        assert "toy writer, pid" in failed["details"]


def test_a_server_that_accepts_no_draft_is_green_nowhere(run):
    assert outcomes(run, "never_accepts") == dict.fromkeys(CHECKS, "inconclusive")


def test_a_fault_that_the_baseline_has_too_only_warns(run):
    assert outcomes(run, "plain", "odd") == HEALTHY
    assert {warning["check"] for warning in results(run, "plain", "odd", "warn")} == set(CHECKS)
    own = [result(run, "plain", check, "odd")["figures"]["engine_faults"] for check in CHECKS]
    assert own == ["usage_past_stop", "content", "against_schema"]


def test_the_engines_own_fault_hides_no_other(run):
    assert_only_these_faults(run, BESIDE_HABITS, "odd")


@pytest.mark.parametrize(
    ("draft", "on", "reason"),
    [("plain", "bare", "the baseline cannot do it either"), ("refuses_grammars", "toy", "refuses while it speculates")],
)
def test_what_a_server_cannot_do_is_left_out_and_said(run, draft, on, reason):
    assert outcomes(run, draft, on) == HEALTHY | {"structured": "unsupported"}
    assert reason in result(run, draft, "structured", on)["summary"]
    assert "left out: tool calls" in result(run, draft, "streaming", on)["summary"]


def test_the_smallest_failing_request_is_shown_as_a_command(run):
    details = result(run, "usage_past_stop no_finish", "stopping")["details"]
    assert "usage counts past a stop: 5 tokens for 2 ids" in details
    command = next(line for line in details.splitlines() if "curl " in line)
    assert json.loads(shlex.split(command)[-1])["stream"] is False


def test_a_drafter_that_cannot_copy_words_is_tested_on_an_ordinary_reply(lab):
    drafts = {"weak": fault("cannot_copy"), "faulty": fault("cannot_copy past_limit")}
    matrix = toy_matrix(drafts=drafts, command=WRITER, engine="context = 512", checks=["stopping"])
    run = lab.run(matrix=matrix.replace("[models.m]", "[models.m]\nchat = false"))
    assert run.result("weak", "stopping")["verdict"] == "pass"
    assert codes(run.result("faulty", "stopping")) == ["extra_text.token_limit"]


def test_a_model_without_a_chat_template_is_tested_as_far_as_it_can_be(lab):
    matrix = toy_matrix("[checks.stopping]\ncontext_edge = false", command=WRITER, checks=CHECKS)
    run = lab.run(matrix=matrix.replace("[models.m]", "[models.m]\nchat = false"))
    assert (run.status, outcomes(run, "good")) == (0, HEALTHY | {"structured": "unsupported"})
    stopping = result(run, "good", "stopping")
    assert "left out: the end token" in stopping["summary"]
    assert stopping["figures"]["requests_at_edge"] == 0
