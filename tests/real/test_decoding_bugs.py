"""Real bugs of llama.cpp's builds: first the right values on small inputs, then the suite finding each unaided."""

import contextlib
import socket
import subprocess

import pytest
from harness import ONE_WORKLOAD, codes, only, wait_for

from specconform._client.control import ControlClient, ControlError
from specconform._matrix.matrix import Matrix
from specconform._runner import plan

pytestmark = pytest.mark.engine

LOOP = "red green blue black white pink " * 3 + "red"
LOOP_LOGPROBS = [-0.482, -0.073, -0.392, -0.147, -0.021, -0.035, -0.049]
DRAFTS = {
    "ngram": 'method = "ngram"\nk = 4',
    "draft": 'method = "draft"\nmodel = "$MODEL"\nquant = "q8_0"\nk = 4',
    "three": 'method = "draft"\nmodel = "$MODEL"\nquant = "q8_0"\nk = 3',
    "cramped": 'method = "draft"\nmodel = "$MODEL"\nquant = "q8_0"\nk = 4\nargs = ["-cd", "64"]',
    "coarse": 'method = "draft"\nmodel = "$MODEL"\nquant = "q4_0"\nk = 16',
}
LOGPROB_CODES = ["invalid_logprob"]
DECODING = ("drafting", "logprobs", "sampling", "state")


@pytest.fixture
def matrix_of(real_matrix):
    return lambda build, draft, rest="": real_matrix(
        f"{ONE_WORKLOAD}\n[drafts.{draft}]\n{DRAFTS[draft]}\n{rest}", build
    )


@pytest.fixture
def serve(matrix_of, tmp_path):
    """Starts a server with one slot, and gives a function that sends it a greedy request."""

    def start(build, draft, arm=plan.speculative):
        (tmp_path / "m.toml").write_text(
            matrix_of(build, draft).replace("context = 512", "context = 512, max_sequences = 1")
        )
        matrix = Matrix.load(tmp_path / "m.toml")
        adapter = arm(matrix, *matrix.cases.values())
        adapter.prepare(print)
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        server = running.enter_context(subprocess.Popen(adapter.command("127.0.0.1", str(port))))
        running.callback(server.kill)
        control = running.enter_context(contextlib.closing(ControlClient(f"http://127.0.0.1:{port}", None, 300)))
        wait_for(lambda: control.status("/health") == 200)

        def complete(prompt, n_predict, **options):
            return control.json("/completion", {"prompt": prompt, "n_predict": n_predict, "temperature": 0} | options)

        complete.server, complete.control = server, control
        return complete

    with contextlib.ExitStack() as running:
        yield start


def counts(reply):
    return reply["timings"].get("draft_n_accepted", 0), reply["timings"].get("draft_n", 0)


def test_logprobs_are_right_only_without_speculation(serve):
    right, false = (
        [entry["logprob"] for entry in serve(9222, "ngram", arm)(LOOP, 7, n_probs=2)["completion_probabilities"]]
        for arm in (plan.baseline, plan.speculative)
    )
    assert right == pytest.approx(LOOP_LOGPROBS, abs=0.1)
    assert false[1:6] == [0] * 5


def test_a_penalty_a_seed_and_a_low_temperature_hold_with_speculation(serve):
    complete = serve(9222, "ngram")
    assert complete(LOOP, 8, repeat_penalty=3)["content"] == "\nThe colors are not identical, but"
    assert len({complete("Once", 6, temperature=1, seed=7)["content"] for _ in range(2)}) == 1
    assert counts(complete(LOOP, 11, temperature=0.3, seed=1)) == (8, 8)


@pytest.mark.parametrize(("build", "drafted"), [(7880, [8, 4, 3]), (8224, [8, 8, 8]), (9222, [8, 8, 8])])
def test_a_repeated_request_is_drafted_alike_from_8224(serve, build, drafted):
    complete = serve(build, "ngram")
    assert [counts(complete(LOOP, 12)) for _ in drafted] == [(count, count) for count in drafted]


@pytest.mark.parametrize(("build", "drafts"), [(6441, False), (7126, True)])
def test_drafts_need_no_prompt_cache_from_7126(serve, build, drafts):
    assert any(counts(serve(build, "draft")(LOOP, 7, cache_prompt=False))) == drafts


@pytest.mark.parametrize(("build", "drafted"), [(7126, 24), pytest.param(7423, 30, marks=pytest.mark.slow)])
def test_every_step_has_a_draft_in_7423(serve, build, drafted):
    assert counts(serve(build, "three")(f"{LOOP} green", 41)) == (drafted, drafted)


@pytest.mark.parametrize(
    "build", [pytest.param(6441, marks=pytest.mark.slow), pytest.param(7423, marks=pytest.mark.slow), 8646]
)
def test_a_prompt_past_the_drafters_context_aborts_the_server(serve, build):
    complete = serve(build, "cramped")
    with pytest.raises(ControlError, match="no answer"):
        complete("a b c d e " * 14, 7)
    assert complete.server.wait(60) == -6


def test_the_same_prompt_gets_a_reply_where_that_context_cannot_be_set(serve):
    assert serve(9222, "draft")("a b c d e " * 14, 7)["tokens_predicted"] == 7


@pytest.mark.slow
@pytest.mark.parametrize(("build", "inflated"), [(8646, True), (9222, False)])
def test_a_repeat_has_the_same_counts_in_9222(serve, build, inflated):
    complete = serve(build, "coarse")
    chat = {"messages": [{"role": "user", "content": "Why is the sky blue?"}]}
    first, again = (counts(complete(complete.control.json("/apply-template", chat)["prompt"], 16)) for _ in range(2))
    assert first[0] < first[1]
    assert (again[0] / again[1] > first[0] / first[1]) if inflated else (again == first)


def test_the_suite_finds_false_logprobs(lab, matrix_of):
    result = lab.run("-k", "logprobs", matrix=matrix_of(9222, "ngram")).result("ngram", "logprobs")
    assert (codes(result), result["findings"][0]["upstream"].split()[0]) == (LOGPROB_CODES, "llama.cpp#27972")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("draft", "bad", "good", "cause"),
    [("ngram", 7880, (8224, 9222), "sent again"), ("draft", 6441, (7423,), "(with the prompt cache off)")],
)
def test_the_suite_finds_a_drafter_that_gives_up(lab, matrix_of, draft, bad, good, cause):
    failed, *passed = (
        lab.run("-k", "drafting", matrix=matrix_of(build, draft), out=str(build)).result(draft, "drafting")
        for build in (bad, *good)
    )
    assert (failed["verdict"], cause in failed["summary"]) == ("fail", True)
    assert {result["verdict"] for result in passed} == {"pass"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "found"),
    [(6441, ["idle_drafter.cache_off", "too_few_drafts"]), (7126, ["too_few_drafts"]), (7423, []), (9222, [])],
)
def test_the_suite_finds_too_few_drafts(lab, matrix_of, build, found):
    result = lab.run("-k", "drafting", matrix=matrix_of(build, "three")).result("three", "drafting")
    assert (result["verdict"], codes(result)) == ("fail" if found else "pass", found)


@pytest.mark.slow
@pytest.mark.parametrize("build", [6441, 7423, 8646])
def test_the_suite_reports_the_abort_and_goes_on(lab, matrix_of, build):
    run = lab.run(matrix=matrix_of(build, "cramped", only("cold_start", "sampling", "drafting")))
    crash = run.result("cramped", "drafting")
    assert (crash["verdict"], "SIGABRT" in crash["summary"]) == ("fail", True)
    assert all(part in crash["details"] for part in ('curl "$URL/completion"', "The end of the server's log"))
    assert run.outcomes().keys() == {"cold_start", "sampling", "drafting"}
    assert run.outcomes()["sampling"] == "pass"


@pytest.mark.slow
def test_acceptance_is_not_misled_by_repeats(lab, matrix_of):
    bad, good = (
        lab.run("-k", "acceptance", matrix=matrix_of(build, "coarse"), out=str(build)).result("coarse", "acceptance")
        for build in (8646, 9222)
    )
    assert bad["figures"]["rate"] < 0.9
    assert bad["figures"]["rate"] < good["figures"]["rate"] + 0.15


@pytest.mark.slow
def test_a_lost_tail_is_no_fault_of_these_checks(lab, matrix_of):
    run = lab.run(matrix=matrix_of(8646, "ngram", only(*DECODING)))
    assert run.outcomes() == dict.fromkeys(DECODING, "pass") | {"logprobs": "fail"}
    assert run.result("ngram", "logprobs")["figures"]["faults"] == "unreal"
