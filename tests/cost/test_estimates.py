"""`plan`'s estimates, held against what runs really send and take."""

import json
import re
import tarfile

import pytest
from harness import ROOT, toy_matrix

from specconform._base.errors import InputError
from specconform._base.progress import ProgressLog
from specconform._cli import main
from specconform._evidence.folder import RunFolder
from specconform._matrix.checks import installed_checks
from specconform._matrix.matrix import Matrix
from specconform._matrix.profiles import PerProfile, Samples, Sizes
from specconform._runner.cost import forecast
from specconform._runner.cost.speeds import LikeRun
from specconform._runner.options import budget_seconds
from specconform.checks._shared.comparison import recorded_matrix


def stored(name, folder):
    with tarfile.open(ROOT / "tests" / "stored" / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / name


def rows(output):
    found = re.findall(r"(?m)^(\w+)((?: +[\d,.]+)+)$", output)
    return {name: [float(each.replace(",", "")) for each in numbers.split()] for name, numbers in found}


def test_every_check_can_be_counted_and_a_second_case_adds_no_baseline(lab):
    def cost(*drafts):
        tables = "[checks.soak]\nseconds = 90\n[checks.goodput]\nttft_ms = 500"
        lab.matrix.write_text(toy_matrix(tables, drafts=dict.fromkeys(drafts, ""), checks=installed_checks()))
        return forecast.of_matrix(Matrix.load(lab.matrix), None)

    one, two = cost("a"), cost("a", "b")
    assert (one.unknown, set(one.work)) == (set(), installed_checks().keys() - {"quality", "regression"})
    assert (one.work["soak"].seconds, two.work["soak"].seconds) == (90, 180)
    assert two.work["drafting"].requests == 2 * one.work["drafting"].requests > 0
    assert one.work["memory"].requests < two.work["memory"].requests < 2 * one.work["memory"].requests


def test_llama_cpps_logprobs_cost_time_and_add_no_tokens(lab):
    lab.matrix.write_text(toy_matrix(checks=("identity", "memory")))
    work = forecast.of_matrix(Matrix.load(lab.matrix), None).work
    assert work["memory"].decoded == work["memory"].output_tokens
    assert 1.2 < work["identity"].decoded / work["identity"].output_tokens < 1.6


@pytest.mark.extended
def test_the_counts_are_those_of_a_run(lab, capsys):
    checks = ("cold_start", "acceptance", "speedup", "memory", "drafting")
    run = lab.run(matrix=toy_matrix("[checks.cold_start]\nmin_ratio = 0.01", checks=checks, env='TOY_STEP = "0.002"'))
    assert main(["plan", f"--matrix={lab.matrix}", f"--like={run.folder}"]) == 0
    planned = rows(capsys.readouterr().out)
    for check in ("memory", "drafting"):
        files = (json.loads(path.read_text())["evidence"] for path in run.folder.glob(f"servers/*/{check}.json"))
        parts = (file.get("trials") or [*file["rungs"], *file.get("pressure", {}).get("loads", ())] for file in files)
        loads = [each["traffic"] for part in parts for each in part]
        replies = [reply for load in loads for reply in load["replies"]]
        sent = [len(replies), sum(reply["count"] for reply in replies)]
        assert [planned[check][0], planned[check][2]] == pytest.approx(sent, rel=0.15)


def test_a_run_of_the_first_release_gives_the_minutes_of_a_check_that_has_not_changed(tmp_path):
    path = stored("llamacpp-whole", tmp_path)
    manifest = RunFolder(path).manifest()
    manifest.matrix["drafts"] = {name: manifest.matrix["drafts"][name] for name in ("draft", "ngram")}
    others = installed_checks().keys() - {"drafting", "acceptance"}
    manifest.matrix["cases"] = {"*": {"checks": {name: {"level": "off"} for name in others}}}
    cost = forecast.of_matrix(recorded_matrix(manifest), LikeRun(path))
    took = sum(server.seconds.get("drafting", 0) for server in RunFolder(path).servers())
    assert cost.seconds["drafting"] == pytest.approx(took, rel=0.25)
    assert cost.gpu_seconds == 0 < cost.boot_seconds


def test_a_folder_without_timings_lends_no_speeds(lab, capsys):
    lab.matrix.write_text(toy_matrix())
    assert main(["plan", f"--matrix={lab.matrix}", f"--like={lab.folder}"]) == 4
    assert str(lab.folder) in capsys.readouterr().err


@pytest.mark.parametrize(("text", "seconds"), [("90s", 90), ("30m", 1800), ("1h30m", 5400), ("1.5 h", 5400)])
def test_a_budget_is_a_time(text, seconds):
    assert budget_seconds(text) == seconds


@pytest.mark.parametrize("text", ["", "30", "0m", "-5m", "soon", "5ms", "1e9h", "nanm"])
def test_anything_else_is_no_budget(text):
    with pytest.raises(InputError, match="--budget"):
        budget_seconds(text)


def test_a_share_cuts_samples_and_nothing_else():
    sizes = {"quick_on_cpu": (4, 24), "quick": (10, 60), "standard": (30, 200), "thorough": (100, 500)}
    cut = [Sizes("standard", "gpu", share).of(Samples(**sizes)) for share in (0, 0.5, 1)]
    assert cut == [(4, 24), (17, 112), (30, 200)]
    assert Sizes("standard", "gpu", 0).of(PerProfile(**sizes)) == (30, 200)


def test_progress_shows_the_time_left_once_it_is_known():
    lines = []
    progress = ProgressLog(lines.append)
    progress("first")
    progress.expect(1800)
    progress("second")
    assert ["30 min" in line for line in lines] == [False, True]
