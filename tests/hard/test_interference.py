"""Whole runs beside other work, through a suspension, and on a GPU that gets lost."""

import json
import signal
import sys
import time

import pytest
from harness import TOY, read_until, toy_matrix, wait_for

pytestmark = pytest.mark.extended

WORKLOADS = """
workloads.chat = { concurrency = [1, 2], requests = 4 }
workloads.code.enabled = false
workloads.reasoning.enabled = false
workloads.tools.enabled = false
"""


def by_load(run, check):
    results = (result for result in reversed(run.verdict["results"]) if result["check"] == check)
    return {result.get("concurrency"): result for result in results}


def test_a_busy_host_during_acceptance_spoils_the_timings_taken_there_until_a_resume(lab):
    matrix = toy_matrix(
        "[checks.speedup]\nmin_ratio = 0.01", command=TOY, workloads=WORKLOADS, checks=("acceptance", "speedup")
    )
    run = lab.run(matrix=matrix, env={"FAKE_BUSY": "0:4"})
    alone, batched = (by_load(run, "speedup")[concurrency] for concurrency in (1, 2))
    assert (run.verdict["verdict"], run.verdict["boots"]) == ("inconclusive", 2)
    assert (alone["figures"]["contention"], "contention" in batched["figures"]) == ("cpu", False)
    assert "make pid 7" in alone["summary"]
    samples = json.loads((run.folder / "servers/toy-m-good-k3/acceptance.json").read_text())["evidence"]["samples"]
    streamed = [reply for wave in samples[1]["waves"] for reply in wave["replies"]]
    assert {(len(reply["tokens"]), reply["chunks"] > 0) for reply in streamed} == {(32, True)}
    # The speculative server has five timed loads, so the first resume disturbs the baseline alone.
    for busy, disturbed in ("5:9", True), ("0:0", False):
        resumed = lab.run("--resume=run", env={"FAKE_BUSY": busy})
        assert ("contention" in by_load(resumed, "speedup")[1]["figures"], resumed.verdict["boots"]) == (disturbed, 2)


def test_on_a_busy_cpu_the_clocks_only_warn_unless_the_matrix_asks_for_them(lab):
    checks = ("cold_start", "acceptance", "speedup")
    drafts = {"good": "", "asked": ""}
    asked = '[cases."*-asked-*".checks.cold_start]\nlevel = "gate"'
    run = lab.run(matrix=toy_matrix(asked, command=TOY, drafts=drafts, checks=checks), env={"FAKE_BUSY": "0:9999"})
    assert (run.outcomes("good"), run.verdict["boots"]) == ({"acceptance": "pass"}, 3)
    assert run.outcomes("asked") == {"acceptance": "pass", "cold_start": "inconclusive"}
    assert not {"ratio", "speedup"} & {name for result in run.verdict["results"] for name in result["figures"]}
    assert "advice:" not in run.output


def test_a_late_load_client_leaves_the_speed_up_open_and_the_counts_judged(lab):
    matrix = toy_matrix("[checks.speedup]\nmin_ratio = 0.01", command=TOY, checks=("acceptance", "speedup"))
    run = lab.run(matrix=matrix, env={"FAKE_LAG": "1"})
    assert run.outcomes() == {"acceptance": "pass", "speedup": "inconclusive"}


HELD = """
import pathlib, sys, time
def hold(name):
    pathlib.Path(name + ".held").touch()
    while not pathlib.Path(name + ".go").exists():
        time.sleep(0.02)
sys.path.insert(0, sys.argv.pop(1))
import toy_llama
class Handler(toy_llama.Handler):
    def complete(self, body):
        hold("request")
        super().complete(body)
if "--help" not in sys.argv:
    hold("boot")
    toy_llama.ThreadingHTTPServer(("127.0.0.1", int(toy_llama.flag("--port"))), Handler).serve_forever()
"""


def test_time_in_which_the_run_is_stopped_counts_against_no_deadline_and_no_speed(lab):
    (lab.folder / "held.py").write_text(HELD)
    command = [sys.executable, "held.py", TOY[1].rpartition("/")[0]]
    matrix = toy_matrix("[timeouts]\nboot = 4\nstall = 4", command=command, checks=("cold_start",))
    process = lab.start(matrix=matrix)
    for stage in "boot", "request":
        wait_for((lab.folder / f"{stage}.held").exists)
        process.send_signal(signal.SIGSTOP)
        time.sleep(4.1)
        process.send_signal(signal.SIGCONT)
        time.sleep(0.3)  # so that the deadline is looked at before the server goes on
        (lab.folder / f"{stage}.go").touch()
    run = lab.finish(process)
    result = run.result("good", "cold_start")
    assert (result["verdict"], result["figures"]["contention"], run.verdict["boots"]) == (
        "inconclusive",
        "suspended",
        2,
    )


def test_a_lost_gpu_spoils_only_what_needs_its_readings(lab):
    checks = ("acceptance", "cold_start", "memory")
    matrix = toy_matrix(device="gpu", command=TOY, checks=checks)
    process = lab.start(matrix=matrix, env={"FAKE_GPUS": "1", "FAKE_LOST": "lost"})
    read_until(process, "toy-m-good-k3: booting")
    (lab.folder / "lost").touch()
    run = lab.finish(process)
    assert run.outcomes() == {"acceptance": "pass", "cold_start": "inconclusive", "memory": "error"}
    assert ("GPU is lost" in run.result("good", "memory")["summary"], "Traceback" in run.output) == (True, False)


def test_a_server_that_cannot_boot_on_a_lost_gpu_is_not_blamed(lab):
    (lab.folder / "lost").touch()
    matrix = toy_matrix(device="gpu", command=[sys.executable, "-c", "raise SystemExit(1)"], checks=("identity",))
    assert lab.run(matrix=matrix, env={"FAKE_GPUS": "1", "FAKE_LOST": "lost"}).outcomes() == {"identity": "error"}
