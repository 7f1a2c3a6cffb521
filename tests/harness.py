"""Runs specconform as an operator does, in a process of its own, against the toy server or a real one."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil

from specconform._matrix.checks import installed_checks

ROOT = Path(__file__).resolve().parents[1]
FAKES = ROOT / "tests" / "fakes"
TOY = [sys.executable, str(FAKES / "toy_llama.py")]
PROXY = [sys.executable, str(FAKES / "fault_proxy.py")]
SPECCONFORM = [sys.executable, "-m", "specconform"]
CORE = ("identity", "cold_start", "acceptance", "memory")
ONE_WORKLOAD = "workloads = { chat.enabled = false, reasoning.enabled = false, tools.enabled = false }"


def only(*checks):
    """A table that turns every other check off."""
    others = [
        check for check in installed_checks() if check not in (*checks, "soak", "goodput", "quality", "regression")
    ]
    return '\n[cases."**".checks]\n' + "".join(f'{check}.level = "off"\n' for check in others)


def toy_matrix(
    *tables, drafts=None, engine="", env="", device="cpu", command=(*PROXY, *TOY), workloads=ONE_WORKLOAD, checks=CORE
):
    """`drafts` maps each draft's name to the rest of its table."""
    text = f"""
profile = "quick"
device = "{device}"
{workloads}

[engines.toy]
kind = "llamacpp"
command = {json.dumps(list(command))}
env = {{ {env} }}
{engine}

[models.m]
path = "toy.gguf"
"""
    for name, rest in (drafts or {"good": ""}).items():
        text += f'\n[drafts.{name}]\nmethod = "draft"\nmodel = "toy.gguf"\nk = 3\n{rest}\n'
    return text + "\n".join(tables) + "\n" + only(*checks)


def fault(name):
    return f'env.FAULT = "{name}"'


def codes(result, arm="speculative"):
    return [finding["code"] for finding in result["findings"] if finding["arm"] == arm]


@dataclass
class Finished:
    status: int
    output: str
    folder: Path

    @property
    def verdict(self):
        return json.loads((self.folder / "verdict.json").read_text())

    def results(self, draft="", check=None, level="gate"):
        return [
            result
            for result in self.verdict["results"]
            if (not draft or f"-{draft}-k" in result["case"])
            and check in (None, result["check"])
            and result["level"] == level
        ]

    def result(self, draft, check):
        (found,) = self.results(draft, check)
        return found

    def warnings(self, draft="", check=None):
        warned = (result for result in self.results(draft, check, "warn") if result["verdict"] == "fail")
        return [finding["code"] for result in warned for finding in result["findings"]]

    def outcomes(self, draft=""):
        return {result["check"]: result["verdict"] for result in self.results(draft)}

    def server(self, name):
        return json.loads((self.folder / "servers" / name / "server.json").read_text())

    def everything(self):
        """All that the run printed or wrote."""
        files = (path for path in self.folder.rglob("*") if path.is_file())
        return self.output + "".join(path.read_text(errors="replace") for path in files)


class Lab:
    def __init__(self, folder):
        self.folder = folder
        self.matrix = folder / "specconform.toml"
        (folder / "toy.gguf").touch()
        machine = os.pathsep.join(str(FAKES / name) for name in ("nvml", "host"))
        self.env = {"SPECCONFORM_LOCKS": str(folder / "locks"), "PYTHONPATH": machine, "LAB": str(folder)}
        if "PYTEST_XDIST_WORKER" in os.environ:
            self.env["OMP_THREAD_LIMIT"] = "1"  # llama.cpp's threads spin while they wait for one that has no core

    def start(self, *args, matrix=None, out="run", env=None, command=(*SPECCONFORM, "run"), prefix="--"):
        if matrix is not None:
            self.matrix.write_text(matrix)
        # Without cached bytecode a run takes twice as long.
        dropped = ("PYTEST_", "PYTHONDONTWRITEBYTECODE")
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
        process = subprocess.Popen(
            [*command, *([f"{prefix}out={out}"] if out else []), *args],
            cwd=self.folder,
            env=inherited | self.env | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            # A shell's background job ignores Ctrl-C, and would hand that on.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        process.folder = self.folder / (out or "reports/latest")
        return process

    def finish(self, process):
        try:
            output, _ = process.communicate(timeout=900)
        finally:
            process.kill()
        print(output)
        return Finished(process.returncode, output, process.folder)

    def run(self, *args, **options):
        return self.finish(self.start(*args, **options))

    def leftovers(self):
        """The processes that this lab's runs started, and that still live."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("LAB") == str(self.folder) and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found


def read_until(process, words):
    for line in process.stdout:
        if words in line:
            return
    raise AssertionError(f"the run never said {words!r}")


def is_up(url):
    try:
        return httpx.get(f"{url}/health", trust_env=False).is_success
    except httpx.TransportError:
        return False


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found
