"""A taken port and a full disk say nothing against the engine."""

import contextlib
import resource
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import psutil
from harness import toy_matrix, wait_for
from unruly import UNRULY, run_with


@contextlib.contextmanager
def taking(note, status):
    """Listens on the port that a loading server names in `note`, and answers every request with `status`."""

    class Stranger(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.end_headers()

        def log_message(self, *_):
            pass

    wait_for(note.exists)
    with HTTPServer(("127.0.0.1", int(note.read_text())), Stranger) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield
        server.shutdown()


def test_a_taken_port_costs_one_more_boot_and_is_never_the_engines_failure(lab):
    troubles = {"crowded": "slow_a", "impersonated": "slow_b", "hopeless": "EADDRINUSE", "full": "ENOSPC"}
    drafts = {name: f'env.UNRULY = "{trouble}"' for name, trouble in troubles.items()}
    process = lab.start("-k", "identity", matrix=toy_matrix(command=UNRULY, drafts=drafts))
    with taking(lab.folder / "slow_a.port", 404):
        (lab.folder / "slow_a.port").unlink()
        with taking(lab.folder / "slow_b.port", 200):
            run = lab.finish(process)
    assert [result["verdict"] for result in run.results()] == ["pass", "pass", "error", "error"]
    assert [len(run.server(f"toy-m-{name}-k3")["boots"]) for name in drafts] == [2, 2, 2, 1]
    assert "which this run did not start; trying another" in run.output
    assert run.result("hopeless", "identity")["summary"].startswith("a port was taken")
    assert run.result("full", "identity")["summary"].startswith("a disk is full")


def test_a_disk_that_fills_ends_the_run_with_its_cause_and_loses_no_evidence(lab):
    matrix = toy_matrix(command=UNRULY, drafts={"a": "", "b": 'env.UNRULY = "slow"'})
    process = lab.start("-k", "identity", matrix=matrix)
    wait_for((lab.folder / "slow.port").exists)
    psutil.Process(process.pid).rlimit(resource.RLIMIT_FSIZE, (0, 0))
    (lab.folder / "slow.port").unlink()
    run = lab.finish(process)
    assert (run.status, run.verdict["verdict"]) == (1, "error")
    assert "File too large" in run.output
    assert "Traceback" not in run.output
    assert "INTERNALERROR" not in run.output
    resumed = lab.run("--resume=run", "-k", "identity")
    assert (resumed.status, resumed.verdict["boots"]) == (0, 2)


def test_a_disk_that_is_nearly_full_costs_no_boot(lab):
    command = run_with("_runner.boot", "_LEAST_FREE_DISK", 2 * shutil.disk_usage(lab.folder).total)
    run = lab.run("-k", "identity", matrix=toy_matrix(), command=command)
    assert (run.verdict["verdict"], run.verdict["boots"]) == ("error", 0)
    assert "is full" in run.result("good", "identity")["summary"]
