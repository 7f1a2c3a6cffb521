"""Faults that both arms share, which only an approved run or a reference model can show."""

import json
import shutil

import pytest
from harness import SPECCONFORM, TOY, Lab, codes, toy_matrix

pytestmark = pytest.mark.extended

CHAT = "workloads = { code.enabled = false, reasoning.enabled = false, tools.enabled = false }"


def matrix(*tables, checks=("identity",), **options):
    return toy_matrix(*tables, checks=checks, command=TOY, workloads=CHAT, env="TOY_NOISE = 0.1", **options)


@pytest.fixture(scope="module")
def approved(tmp_path_factory):
    run = Lab(tmp_path_factory.mktemp("approved")).run(matrix=matrix())
    assert run.status == 0
    return run.folder


def regression(run):
    return run.status, codes(run.result("good", "regression"))


def test_other_weights_are_red_live_and_in_a_replay_until_they_are_accepted(lab, approved):
    run = lab.run(f"--against={approved}", matrix=matrix(), env={"TOY_WEIGHTS": "1"})
    assert (regression(run), run.outcomes()["identity"], run.verdict["boots"]) == ((1, ["changed_output"]), "pass", 2)
    scored = run.result("good", "regression")["figures"]["tokens_compared"]
    (run.folder / "servers/toy-m-baseline/regression.json").unlink()
    unscored = lab.run("--replay=run", f"--against={approved}", out="unscored")
    assert regression(unscored) == (1, ["changed_output"])
    assert unscored.result("good", "regression")["figures"]["tokens_compared"] < scored / 10
    accepted = f'[checks.regression]\nsupersedes = "{json.loads((approved / "run.json").read_text())["started"]}"'
    again = lab.run(
        "--replay=run", "--matrix=specconform.toml", f"--against={approved}", matrix=matrix(accepted), out="ok"
    )
    assert again.status == 0


def test_scores_from_a_later_boot_do_not_hide_what_the_run_recorded(lab, approved):
    lab.run(matrix=matrix(), env={"TOY_WEIGHTS": "1"})
    assert regression(lab.run("--resume=run", f"--against={approved}")) == (1, ["changed_output"])


def test_the_same_model_on_other_prompts_is_scored_on_the_approved_ones(lab, approved):
    run = lab.run(f"--against={approved}", matrix="seed = 5\n" + matrix())
    assert regression(run) == (0, [])
    assert run.result("good", "regression")["figures"]["tokens_compared"] > 300


def test_a_changed_template_is_red_also_against_a_run_that_stored_only_ids(lab, approved):
    old = shutil.copytree(approved, lab.folder / "old") / "servers/toy-m-good-k3/identity.json"
    recording = json.loads(old.read_text())
    del recording["evidence"]["conversations"]
    for prompt in recording["evidence"]["prompts"].values():
        prompt.pop("rendered", None)
    old.write_text(json.dumps(recording))
    run = lab.run("--against=old", matrix=matrix(), env={"TOY_TEMPLATE": "system"})
    assert regression(run) == (1, ["changed_template"])


@pytest.mark.parametrize("template", ["last_turn_only", "cut_off", "first_line_only", "system_replaces_first_turn"])
def test_a_template_that_drops_the_users_words_is_red_by_itself_and_under_any_known_issue(lab, template):
    issue = '[[known_issues]]\ncase = "*"\ncheck = "identity"\nreason = "anything"'
    run = lab.run(matrix=matrix(issue), env={"TOY_TEMPLATE": template})
    assert (run.status, codes(run.result("good", "identity"), "both")) == (1, ["template_drops_input"])


QUANTS = """
[models.broken]
path = "toy.gguf"
env.TOY_WEIGHTS = 1
[models.retemplated]
path = "toy.gguf"
env.TOY_TEMPLATE = "system"
[models.reference]
path = "toy.gguf"
[checks.quality]
reference = "reference"
"""


def qualities(run):
    return {r["case"].split("-")[1]: codes(r) or r["verdict"] for r in run.results(check="quality")}


def test_quants_are_scored_against_their_reference_at_no_extra_boot(lab):
    (lab.folder / "test_mine.py").write_text("def test_it(live):\n    assert live.model\n")
    run = lab.run("-n", "2", "test_mine.py", matrix=matrix(QUANTS))
    wanted = {"m": "pass", "broken": ["low_quality"], "retemplated": ["changed_template"]}
    assert (qualities(run), run.verdict["boots"]) == (wanted, 8)
    assert {result["verdict"] for result in run.results(check="live")} == {"pass"}


def test_quality_alone_boots_only_the_baselines(lab):
    run = lab.run("-k", "quality", matrix=matrix(QUANTS[QUANTS.index("[models.reference]") :]))
    assert (run.status, run.verdict["boots"], qualities(run)) == (0, 2, {"m": "pass"})


def test_a_shard_boots_the_reference_itself_and_its_result_survives_a_merge(lab):
    text = matrix(QUANTS[QUANTS.index("[models.reference]") :])
    shards = [lab.run(f"--shard=toy-{name}", matrix=text, out=name) for name in ("m", "reference")]
    assert [shard.verdict["boots"] for shard in shards] == [3, 2]
    merged = lab.run("m", "reference", command=(*SPECCONFORM, "merge"))
    assert (merged.status, qualities(merged)) == (0, {"m": "pass"})


@pytest.mark.parametrize("table", ["", 'reference = "n"'])
def test_a_missing_reference_is_refused_before_any_boot(lab, table):
    run = lab.run(matrix=matrix(f"[checks.quality]\n{table}"))
    assert (run.status, run.verdict["boots"], "checks.quality" in run.verdict["summary"]) == (4, 0, True)
