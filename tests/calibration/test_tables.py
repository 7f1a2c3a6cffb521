import subprocess
import sys

from evidence import STORED
from harness import ROOT

from benchmarks.calibration import outputs, runs, trials


def tables(*runs):
    command = [sys.executable, "-m", "benchmarks.calibration", "tables", *map(str, runs), "--effort=0.01"]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_stored_runs_give_the_tables():
    done = tables(STORED / "llamacpp-standard.tar.xz", STORED / "llamacpp-healthy.tar.xz")
    assert done.returncode == 0, done.stderr
    assert "| llamacpp-f16, GPU, quick | 4 in 1 run | 1/1 |" in done.stdout
    assert "| llamacpp-f16, GPU, standard | q4weights | 1/1 | 0/1 | 0/1 | 0/1 | 1/1 |" in done.stdout


def test_a_resampled_upgrade_is_compared_on_every_load(tmp_path):
    real, twin = runs.read([STORED / "calibration/llamacpp-gpu-timed.tar.xz"], tmp_path)
    result = trials.CURVES[-1].attempt(real, 0.5, seed=1)
    assert (real.twins, result.summary.startswith("speedup over all loads down")) == ([twin], True)


def test_a_resampled_identity_draws_the_chats_and_the_scored_replies_too(tmp_path):
    real, *_ = runs.read([STORED / "calibration/llamacpp-cpu-all-probes.tar.xz"], tmp_path)
    drawn = [outputs.identity(*trials.draws(real, "identity", seed)) for seed in range(4)]
    chats = {tuple(chat.asked.topic for chat in each.arms.speculative.evidence.chats) for each in drawn}
    replies = {
        tuple(scored.reply.tokens for scored in each.arms.served_scores.evidence.by_case[real.case.id])
        for each in drawn
    }
    assert (len(chats), len(replies)) == (4, 4)
    recorded = real.tests[real.tests_of("identity")[0]].result.metrics
    for name in "chats", "scored_replies":
        assert {each.result.metrics[name] for each in drawn} == {recorded[name]}


def test_only_the_timed_checks_of_a_shared_gpu_are_left_out(tmp_path):
    (real,) = runs.read([STORED / "calibration/vllm-gpu-all-probes.tar.xz"], tmp_path)
    checks = {test.check for test in real.tests}
    assert (len(checks), checks & {"cold_start", "speedup", "memory"}) == (10, {"memory"})


def test_a_path_that_holds_no_run_is_refused(tmp_path):
    done = tables(tmp_path)
    assert (done.returncode, done.stderr.splitlines()[-1].endswith(f"{tmp_path}: holds no run folder")) == (2, True)
