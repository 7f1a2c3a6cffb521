"""Ctrl-C and SIGTERM at each stage. `tests/runs/test_servers.py` has them during a probe."""

import os
import signal
import subprocess
import sys

from filelock import FileLock
from harness import SPECCONFORM, read_until, toy_matrix, wait_for

STUBBORN = """
import pathlib, signal, sys, time
if "--help" in sys.argv: sys.exit()
signal.signal(signal.SIGTERM, lambda *_: pathlib.Path("asked to stop").touch())
pathlib.Path("loading").touch()
time.sleep(600)
"""


def interrupt(lab, process, number):
    process.send_signal(number)
    run = lab.finish(process)
    assert (run.status, run.verdict["verdict"]) == (2, "error")
    assert "Traceback" not in run.output
    return run


def test_while_the_matrix_is_read(lab):
    os.mkfifo(lab.matrix)
    process = lab.start()
    with lab.matrix.open("w"):
        interrupt(lab, process, signal.SIGTERM)


def test_during_a_download_which_leaves_no_part_behind(lab, silent, through):
    process = lab.start(matrix=toy_matrix(workloads="workloads.sharegpt = {}"), env=through(silent))
    silent.settimeout(120)
    with silent.accept()[0]:
        interrupt(lab, process, signal.SIGTERM)
    assert not list(lab.folder.glob("cache/**/*.json"))


def test_while_waiting_for_its_turn_after_another_run(lab):
    with FileLock(lab.folder / "locks/cpu.lock"):
        process = lab.start(matrix=toy_matrix())
        read_until(process, "waiting for the CPU")
        assert interrupt(lab, process, signal.SIGINT).verdict["boots"] == 0


def test_during_a_boot_and_again_while_the_server_ignores_it(lab):
    process = lab.start(matrix=toy_matrix(command=[sys.executable, "-c", STUBBORN]))
    wait_for((lab.folder / "loading").exists)
    process.send_signal(signal.SIGINT)
    wait_for((lab.folder / "asked to stop").exists)
    run = interrupt(lab, process, signal.SIGTERM)
    assert run.verdict["summary"] == "the run was interrupted"
    assert not lab.leftovers()


def test_an_interrupt_inside_an_exec_that_was_handled_keeps_the_exit_status(tmp_path):
    handling = "def main():\n try: exec('raise KeyboardInterrupt')\n except KeyboardInterrupt: return 2\n"
    (tmp_path / "sitecustomize.py").write_text(f"import specconform._cli as cli\n{handling}cli.main = main\n")
    assert subprocess.run(SPECCONFORM, env=os.environ | {"PYTHONPATH": str(tmp_path)}).returncode == 2


def test_with_workers(lab):
    process = lab.start("-n", "1", "-k", "identity", matrix=toy_matrix(env="TOY_STEP = 600"))
    read_until(process, "toy-m-good-k3: identity")
    interrupt(lab, process, signal.SIGTERM)
    wait_for(lambda: not lab.leftovers())
