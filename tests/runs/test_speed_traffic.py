"""What the speed-up costs in requests and boots."""

import contextlib
import json

import psutil
import pytest
from adapters import SlowToFetch, adapter
from harness import ROOT, Lab, toy_matrix, wait_for

from specconform.launchers.prefetch import Prefetch

WORKLOADS = """
workloads.chat = { concurrency = [1, 2], requests = 6 }
workloads.code = { concurrency = 2, requests = 1000, seconds = 0.5 }
workloads.reasoning.enabled = false
workloads.tools.enabled = false
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    drafts = {"weak": "env.TOY_ACCEPT = 0.4", "strong": "env.TOY_ACCEPT = 1", "other": ""}
    limits = '[cases."*-weak-*".checks.speedup]\nversus = "strong"'
    matrix = toy_matrix(
        limits, drafts=drafts, env="TOY_STEP = 0.008", workloads=WORKLOADS, checks=("acceptance", "speedup")
    )
    return Lab(tmp_path_factory.mktemp("speed")).run("-k", "weak and not (acceptance and code)", matrix=matrix)


def replies(run, server, probe, index):
    sample = json.loads((run.folder / f"servers/toy-m-{server}/{probe}.json").read_text())["evidence"]["samples"][index]
    return [reply for traffic in sample.get("rounds") or sample["waves"] for reply in traffic["replies"]]


def test_the_draft_to_beat_is_booted_although_it_was_not_selected(run):
    assert sorted(path.name for path in (run.folder / "servers").iterdir()) == [
        f"toy-m-{name}" for name in ("baseline", "strong-k3", "weak-k3")
    ]
    alone = run.results("weak", "speedup")[0]
    assert (alone["verdict"], alone["figures"]["speedup"] > 1 > alone["figures"]["versus_ratio"]) == ("fail", True)


def test_acceptance_and_speed_read_the_same_requests(run):
    counted, timed = (
        [reply["started"] for reply in replies(run, "weak-k3", probe, 0)] for probe in ("acceptance", "speedup")
    )
    assert (len(timed), timed[: len(counted)]) == (6, counted)


def test_a_time_cap_ends_a_workload_and_the_baseline_repeats_what_was_sent(run):
    weak, strong, baseline = (
        [reply["prompt_id"] for reply in replies(run, server, "speedup", 2)]
        for server in ("weak-k3", "strong-k3", "baseline")
    )
    assert 2 <= len(weak) < 100
    assert baseline == max(weak, strong, key=len)


def test_the_run_says_where_its_time_went(run):
    (line,) = (line for line in run.output.splitlines() if line.startswith("time: "))
    assert all(words in line for words in ("s booting", "s serving", "neither", "By check: speedup"))


def test_weights_are_fetched_ahead_only_while_a_server_boots(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    monkeypatch.chdir(tmp_path)
    with contextlib.closing(Prefetch([SlowToFetch(adapter("vllm", None).deployment)])) as prefetch:
        with prefetch.running():
            fetcher = psutil.Process(int(wait_for(lambda: list(tmp_path.glob("*.pid")))[0].stem))
        wait_for(lambda: fetcher.status() == psutil.STATUS_STOPPED)
        (tmp_path / "enough").touch()
        assert not (tmp_path / "fetched").exists()
        prefetch.finish(print)
        assert (tmp_path / "fetched").exists()
