import json
import os
from collections import Counter

import pytest
from harness import ROOT, codes, fault, toy_matrix

import specconform

MINE = """
import specconform

@specconform.paired
def said(server):
    with open("calls", "a") as calls:
        print(server.case, file=calls)
    reply = server.client.chat.completions.create(model=server.model, messages=[{"role": "user", "content": "hi"}])
    return {"text": reply.choices[0].message.content, "nothing": None, "tuple": (1, 2)}

def test_passes(said):
    assert said.speculative == {"text": "k is 3", "nothing": None, "tuple": [1, 2]}
    assert said.baseline["text"] == "k is 0"
    said.baseline["text"] = "k is 3"  # the next test must not see this

def test_fails(said):
    assert said.speculative == said.baseline
"""
MISTAKES = """
import contextlib, os, sys, time
import openai, pytest, specconform

def complete(server, prompt):
    body = {"prompt": prompt, "n_predict": 2, "stream": False, "n_probs": 0}
    return server.client.post(f"{server.url}/completion", body=body, cast_to=object)

@specconform.paired
def raises(server):
    return 1 / 0

@specconform.paired
def not_json(server):
    return {1, 2}

@specconform.paired
def skips(server):
    pytest.skip("not today")

@specconform.paired
def exits(server):
    sys.exit(0)

@specconform.paired
def raises_on_baseline(server):
    assert "baseline" not in server.case
    return 1

@specconform.paired
def one_token(server):
    return complete(server, [1])

@specconform.paired
def swallows(server):
    with contextlib.suppress(openai.APIError):
        return complete(server, [1, 2])
    time.sleep(1)

@specconform.paired
def forgets(server):
    pass

@specconform.paired
def leaks(server):
    return [{"id": os.environ["MY_TOKEN"], os.environ["MY_TOKEN"]: server.case}]

class TestOverride:
    @pytest.fixture
    def leaks(self, leaks): return leaks.baseline
    def test_overrides(self, leaks): assert leaks == [{"id": "***", "***": "toy-m-baseline"}]

def test_returns(leaks): return leaks.speculative == leaks.baseline
def test_forgets(forgets): pass
def test_raises(raises): pass
def test_not_json(not_json): pass
def test_skips(skips): pass
def test_exits(exits): pass
def test_raises_on_baseline(raises_on_baseline): pass
def test_one_token(one_token): pass
def test_swallows(swallows): pass
"""
EXAMPLE = ROOT / "examples/test_answers.py"
EXPECTED = {"test_passes": "pass", "test_fails": "fail", "test_both_arms_give_the_same_answers": "fail"}
DRAFTS = {"good": "", "errs": fault("fails_on_one_token"), "dies": fault("crash_at_once")}
HEAD = "import specconform\n@specconform.paired\n"
REFUSED = {
    "b/test_twin.py": HEAD + "def f(server): pass",
    "test_signature.py": HEAD + "def f(server, other): pass",
    "test_generator.py": HEAD + "def f(server): yield 1",
    "test_decorated_test.py": HEAD + "def test_it(server): assert False",
    "test_with_live.py": HEAD + "def f(server): pass\ndef test_it(f, live): pass",
}


def own(run, draft):
    return {result["summary"].partition(":")[0]: result for result in run.results(draft, "live")}


def verdicts(run, draft):
    return {name: result["verdict"] for name, result in own(run, draft).items()}


def calls(lab):
    return Counter((lab.folder / "calls").read_text().split())


@pytest.fixture(scope="module")
def first(shared_lab):
    (shared_lab.folder / "path/to").mkdir(parents=True)
    (shared_lab.folder / "path/to/test_mine.py").write_text(MINE)
    matrix = toy_matrix(drafts={"a": "", "b": ""}, checks=["identity"])
    return shared_lab.run("path/to/test_mine.py", EXAMPLE, "-v", matrix=matrix)


def test_a_paired_test_passes_or_fails_at_no_extra_boot(first):
    assert (first.status, first.verdict["verdict"], first.verdict["boots"]) == (1, "fail", 3)
    assert verdicts(first, "a") == verdicts(first, "b") == EXPECTED
    assert codes(own(first, "a")["test_fails"]) == ["user_test"]
    assert [result["verdict"] for result in first.results(check="identity")] == ["pass", "pass"]


def test_it_is_called_once_on_each_server_and_stored(shared_lab, first):
    assert calls(shared_lab) == {"toy-m-a-k3": 1, "toy-m-b-k3": 1, "toy-m-baseline": 1}
    stored = json.loads((first.folder / "servers/toy-m-baseline/paired.test_mine.said.json").read_text())
    assert stored["evidence"]["data"]["text"] == "k is 0"


def test_it_is_reported_at_its_real_path(shared_lab, first):
    assert f"\n{os.path.relpath(EXAMPLE, shared_lab.folder)}::test_both" in first.output
    assert "\npath/to/test_mine.py::test_passes[toy-m-a-k3] " in first.output
    assert "\nsuites/test_identity.py::test_" in first.output


def test_a_resume_reuses_it(shared_lab, first):
    run = shared_lab.run("--resume=run", out="resumed")
    assert (run.status, run.verdict["boots"], verdicts(run, "a")) == (1, 0, EXPECTED)
    assert calls(shared_lab).total() == 3


def test_a_replay_without_its_path_keeps_its_red(shared_lab, first):
    run = shared_lab.run("--replay=run", out="kept")
    assert (run.status, run.verdict["verdict"], verdicts(run, "a")) == (1, "fail", EXPECTED)


def test_a_replay_with_its_path_judges_it_again(shared_lab, first):
    (shared_lab.folder / "moved").mkdir()
    (shared_lab.folder / "moved/test_mine.py").write_text(MINE.replace("== said.baseline", "!= said.baseline"))
    run = shared_lab.run("--replay=run", "moved/test_mine.py", out="again")
    assert (run.verdict["boots"], len(run.results("a", "live"))) == (0, 3)
    assert verdicts(run, "a") == EXPECTED | {"test_fails": "pass"}
    assert calls(shared_lab).total() == 3


def test_a_replay_does_not_judge_what_another_function_returned(shared_lab, first):
    (shared_lab.folder / "edited").mkdir()
    (shared_lab.folder / "edited/test_mine.py").write_text(MINE.replace('"hi"', '"bye"'))
    run = shared_lab.run("--replay=run", "edited/test_mine.py", out="stale")
    assert verdicts(run, "a") == EXPECTED | {"test_passes": "error", "test_fails": "error"}


@pytest.fixture(scope="module")
def mistaken(shared_lab):
    (shared_lab.folder / "test_mistakes.py").write_text(MISTAKES)
    options = {"matrix": toy_matrix(drafts=DRAFTS), "out": "mistaken", "env": {"MY_TOKEN": "open-sesame"}}
    return shared_lab.run("test_mistakes.py", "-k", "mistakes", **options)


@pytest.mark.parametrize("name", ["raises", "not_json", "skips", "exits", "raises_on_baseline", "forgets"])
def test_a_mistake_in_the_function_is_an_error(mistaken, name):
    result = own(mistaken, "good")[f"test_{name}"]
    assert (result["verdict"], result["findings"]) == ("error", [])
    assert name in result["summary"].partition(":")[2]


def test_a_mistake_points_at_the_users_line_and_not_at_ours(mistaken):
    assert own(mistaken, "good")["test_raises"]["summary"].endswith("test_mistakes.py, line 11")
    assert "src/specconform" not in mistaken.output


def test_a_comparison_that_is_returned_and_not_asserted_fails(mistaken):
    assert verdicts(mistaken, "good")["test_returns"] == "fail"


def test_stored_data_has_no_secret_and_reaches_a_fixture_that_overrides_it(mistaken):
    assert verdicts(mistaken, "good")["test_overrides"] == "pass"
    assert "open-sesame" not in mistaken.everything()


def test_a_resume_calls_an_edited_function_again_and_a_path_without_tests_makes_it_partial(lab):
    failing = MISTAKES.partition("@specconform")[0] + HEAD + "def f(server): return complete(server, [1])\n"
    (file := lab.folder / "test_mine.py").write_text(failing + "def test_it(f): pass")
    run = lab.run(file, matrix=toy_matrix(drafts={"errs": DRAFTS["errs"]}, checks=["acceptance"]))
    assert (verdicts(run, "errs"), run.verdict["selection"]["partial"]) == ({"test_it": "fail"}, False)
    file.write_text(file.read_text().replace("[1]", "[1, 2]"))
    (lab.folder / "empty").mkdir()
    run = lab.run("--resume=run", "empty")
    assert (verdicts(run, "errs"), run.verdict["selection"]["partial"]) == ({"test_it": "pass"}, True)
    assert str(lab.folder / "empty") in run.output.partition("PytestCollectionWarning")[2]


def test_a_crash_or_a_500_is_a_failure(mistaken):
    found = [[verdicts(mistaken, draft)[name] for name in ("test_one_token", "test_swallows")] for draft in DRAFTS]
    assert found == [["pass", "pass"], ["fail", "pass"], ["fail", "fail"]]


def test_a_function_that_cannot_be_paired_is_refused_before_any_boot(lab):
    files = {"a/test_twin.py": REFUSED["b/test_twin.py"]} | REFUSED
    for name, text in files.items():
        (lab.folder / name).parent.mkdir(exist_ok=True)
        (lab.folder / name).write_text(text)
    run = lab.run(*files, matrix=toy_matrix())
    assert (run.status, run.verdict["verdict"], run.verdict["boots"]) == (4, "error", 0)
    assert [name for name in files if f"{lab.folder / name}, line " in run.output] == list(REFUSED)
    assert "src/specconform" not in run.output


def test_functions_that_would_share_a_name_are_refused():
    def nested(server):
        pass

    for function in nested, lambda server: None, json.JSONEncoder().encode:
        with pytest.raises(specconform.SpecconformError):
            specconform.paired(function)
