import subprocess
import sys

from evidence import STORED
from harness import ROOT

from benchmarks.calibration import runs, trials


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


def test_a_path_that_holds_no_run_is_refused(tmp_path):
    done = tables(tmp_path)
    assert (done.returncode, done.stderr.splitlines()[-1].endswith(f"{tmp_path}: holds no run folder")) == (2, True)
