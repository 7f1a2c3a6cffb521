"""Boots that fail, servers that die, and runs that are ended: no process is left, and no verdict is untrue."""

import signal
import subprocess
import sys

import psutil
import pytest
from harness import TOY, fault, read_until, toy_matrix, wait_for
from unruly import run_with

SLOW = "TOY_STEP = 0.05"
SECRET = "hf_s3cr3tValue42"


def python(code):
    return [sys.executable, "-c", f"import sys\nif '--help' in sys.argv: sys.exit()\n{code}"]


def test_a_failed_boot_shows_its_status_and_log_and_wastes_no_other(lab):
    issue = '[[known_issues]]\ncase = "*"\ncheck = "identity"\nreason = "no excuse for not booting"'
    run = lab.run(matrix=toy_matrix(issue, command=python("print('unknown model architecture'); sys.exit(3)")))
    assert (run.verdict["verdict"], run.verdict["boots"]) == ("fail", 1)
    for result in run.results():
        assert result["summary"] == "while booting, the server exited with status 3"
        assert "known_issue" not in result
        assert "unknown model architecture" in result["details"]


def test_a_boot_has_a_deadline_and_is_not_silent_meanwhile(lab):
    command = python("import time; print('loading shard 1 of 9', flush=True); time.sleep(600)")
    matrix = toy_matrix("[timeouts]\nboot = 4", command=command)
    run = lab.run("-k", "identity", matrix=matrix, command=run_with("_base.progress", "_SILENCE_SECONDS", 1))
    assert "not ready after 4 s (timeouts.boot)" in run.result("good", "identity")["summary"]
    assert " s; loading shard 1 of 9)" in run.output


def test_a_request_has_a_deadline(lab):
    run = lab.run("-k", "identity", matrix=toy_matrix("[timeouts]\nrequest = 1", env="TOY_STEP = 600"))
    result = run.result("good", "identity")
    assert (result["verdict"], result["figures"]) == ("fail", {"fault": "stall"})
    assert "timeouts.request" in result["summary"]


def test_a_server_that_a_probe_kills_is_booted_again_for_the_next(lab):
    run = lab.run("-k", "identity or acceptance", matrix=toy_matrix(drafts={"bad": fault("crash_at_once")}))
    assert run.verdict["boots"] == 2  # and none for a baseline with nothing to score
    assert [result["summary"] for result in run.results()] == ["the server was killed by SIGABRT"] * 2


def test_a_baseline_that_dies_is_no_verdict_on_the_draft(lab):
    run = lab.run("-k", "identity", matrix=toy_matrix(env='FAULT = "crash_at_once"', drafts={"good": fault("")}))
    assert (run.status, run.verdict["verdict"]) == (1, "inconclusive")
    assert "no baseline to compare with" in run.result("good", "identity")["summary"]


def test_the_watchdog_kills_our_server_and_no_other(lab):
    bystander = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    try:
        floor = f'[watchdog]\nmin_free_host = "{psutil.virtual_memory().available // 2**20 - 700} MiB"'
        run = lab.run("-k", "memory", matrix=toy_matrix(floor, drafts={"bad": fault("hungry_under_load")}, env=SLOW))
        assert bystander.poll() is None
    finally:
        bystander.kill()
        bystander.wait()
    result = run.result("bad", "memory")
    assert "the watchdog killed the server" in result["summary"]
    assert (result["figures"]["highest_safe_concurrency"], result["figures"]["tainted_concurrency"]) == (2, 4)


def test_a_floor_that_is_crossed_already_costs_no_boot(lab):
    run = lab.run("-k", "memory", matrix=toy_matrix('[watchdog]\nmin_free_host = "900 TiB"'))
    assert (run.verdict["verdict"], run.verdict["boots"]) == ("error", 0)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_run_that_is_ended_leaves_no_process_and_no_pass(lab, number):
    escapee = "import subprocess, os; subprocess.Popen(['sleep', '600'], start_new_session=True)"
    command = python(f"{escapee}; os.execv(sys.executable, {TOY!r} + sys.argv[1:])")
    process = lab.start("-k", "identity", matrix=toy_matrix(command=command, env=SLOW))
    read_until(process, "toy-m-good-k3: identity")
    assert any(left.name() == "sleep" for left in lab.leftovers())
    process.send_signal(number)
    run = lab.finish(process)
    wait_for(lambda: not lab.leftovers())
    assert run.status != 0
    assert run.verdict["verdict"] == "error"


def test_a_server_that_ignores_sigterm_is_killed(lab):
    command = python(
        f"import os, signal; signal.signal(15, signal.SIG_IGN); os.execv(sys.executable, {TOY!r} + sys.argv[1:])"
    )
    assert lab.run("-k", "acceptance", matrix=toy_matrix(command=command)).status == 0
    assert not lab.leftovers()


def test_two_runs_cannot_share_a_folder(lab):
    first = lab.start("-k", "acceptance", matrix=toy_matrix(env="TOY_STEP = 600"))
    read_until(first, ": acceptance")
    second = lab.run("-k", "acceptance")
    first.terminate()
    lab.finish(first)
    assert second.status == 4
    assert "another run is writing there" in second.output


def test_secrets_reach_no_file_and_no_screen(lab):
    key = "sk-matrix-key-123"
    matrix = toy_matrix(
        engine=f'args = ["--api-key", "{key}"]',
        env='TOY_SAYS = "${HF_TOKEN} my-baseline"',
        drafts={"bad": fault("wrong_tokens")},
    )
    run = lab.run("-k", "identity", matrix=matrix, env={"HF_TOKEN": SECRET})
    assert run.result("bad", "identity")["verdict"] == "fail"  # so the key was sent, and the text was shown
    plan = lab.run(command=(sys.executable, "-m", "specconform", "plan"), out=None, env={"HF_TOKEN": SECRET})
    for text in run.everything(), plan.output:
        assert "***" in text
        assert SECRET not in text
        assert key not in text


def test_the_environment_cannot_change_an_arm(lab):
    env = {"LLAMA_ARG_DRAFT_MAX": "9", "TRITON_CACHE_DIR": "/kept"}
    tell = python("import os; print({k: v for k, v in os.environ.items() if k.startswith(('LLAMA', 'TRITON', 'LAB'))})")
    for keep in (False, True):
        matrix = toy_matrix(engine=f"keep_compile_cache = {str(keep).lower()}", command=tell)
        run = lab.run("-k", "cold_start", matrix=matrix, env=env)
        log = (run.folder / "servers/toy-m-good-k3/boot-1.log").read_text()
        assert ("LAB" in log, "LLAMA_ARG" in log, "/kept" in log) == (True, False, keep)
