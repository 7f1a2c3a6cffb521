"""Uses a bug report and its commands as a person does."""

import contextlib
import json
import os
import socket
import subprocess
from pathlib import Path

import httpx
import psutil
from harness import wait_for
from markdown_it import MarkdownIt


def clean_shell(command, cwd="/", **variables):
    """With no variable of the run, and no virtual environment on its PATH."""
    env = {"PATH": os.defpath, "HOME": str(Path.home())} | variables
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen(["bash", "--norc", "-c", command], cwd=cwd, env=env, **options)


def output_of(command, **options):
    with clean_shell(command, **options) as shell:
        return shell.communicate(timeout=600)[0]


def blocks(report, language):
    return [token.content for token in MarkdownIt().parse(report) if token.type == "fence" and token.info == language]


def report_on(run, result, code):
    (finding,) = (each for each in result["findings"] if each["code"] == code)
    return (run.folder / finding["bug_report"]).read_text()


def replies(report, **variables):
    """Starts each of the report's servers in turn and sends its request: the speculative reply, then the baseline's."""
    *launches, request, _ = blocks(report, "sh")
    for launch in launches:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = str(free.getsockname()[1])
        with clean_shell(launch, PORT=port, **variables) as server:
            try:
                wait_for(lambda port=port: server.poll() is not None or _is_ready(port))
                yield json.loads(output_of(request, PORT=port))
            finally:
                started = psutil.Process(server.pid)
                for process in (*started.children(recursive=True), started):
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.kill()


def _is_ready(port):
    with contextlib.suppress(httpx.TransportError):
        return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).status_code == 200
    return False
