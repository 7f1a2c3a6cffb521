"""The examples, against a real llama-server. The first run downloads it, and SmolLM2."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from harness import ROOT, Finished

from specconform._matrix.matrix import Matrix
from specconform._runner import plan

pytestmark = [pytest.mark.engine, pytest.mark.extended]

EXAMPLES = ROOT / "examples"
MATRIX = EXAMPLES / "specconform.toml"
CASE = "llamacpp-q8-ngram-k4"
ONE_THREAD = {"OMP_THREAD_LIMIT": "1"}  # llama.cpp's threads spin while they wait for one that has no core


def test_the_paired_test_costs_no_extra_boot(lab):
    run = lab.run(f"--matrix={MATRIX}", EXAMPLES / "test_answers.py", "-k", "answers or logprobs", env=ONE_THREAD)
    assert (run.status, run.verdict["boots"], run.outcomes()["live"]) == (0, 2, "pass")
    for arm in CASE, "llamacpp-q8-baseline":
        assert run.server(arm)["seconds"].keys() == {"logprobs", "paired"}


def test_the_script_records_and_judges_with_no_pytest(lab):
    watched = "import atexit, runpy, sys; atexit.register(lambda: print('pytest' in sys.modules))"
    command = sys.executable, "-c", f"{watched}; runpy.run_path({str(EXAMPLES / 'record_and_judge.py')!r})"
    ran = lab.run("acceptance", command=command, out=None, env=ONE_THREAD)
    run = Finished(ran.status, ran.output, lab.folder / "reports/script")
    assert (run.status, run.verdict["verdict"], run.outcomes()) == (0, "pass", {"acceptance": "pass"})
    assert run.output.splitlines()[-1] == "False"


def test_the_installed_package_adds_a_check_and_an_engine(lab):
    site, uv = lab.folder / "site", Path(sys.executable).with_name("uv")
    install = "pip", "install", "--no-deps", "--python", sys.executable, "--target", site, EXAMPLES / "plugin"
    subprocess.run([uv, *install], check=True)
    lab.env["PYTHONPATH"] += f":{site}"
    # The example's engine downloads nothing, so the bundled one fetches its server and weights.
    bundled = plan.baseline(matrix := Matrix.load(MATRIX), matrix.cases[CASE])
    bundled.prepare(print)
    theirs = f"""
profile = "quick"
device = "cpu"
workloads = {{ chat.enabled = false, reasoning.enabled = false, tools.enabled = false }}
engines.mini_llama = {{ command = {json.dumps(bundled.executable())}, context = 512 }}
models.small.path = "{bundled.files()[0]}"
drafts.ngram = {{ method = "ngram", k = 4 }}
checks.reply_length.max_ratio = 1.5
"""
    run = lab.run("-k", "acceptance or reply_length", matrix=theirs, env=ONE_THREAD)
    assert (run.status, run.verdict["boots"]) == (0, 2)
    assert run.outcomes() == {"acceptance": "pass", "reply_length": "pass"}
    assert sum(result["figures"]["accepted"] for result in run.results(check="acceptance")) > 0
