"""What the probes leave unsent, and what they still find."""

import json
import sys

from harness import FAKES, TOY, codes, toy_matrix

WRITER = [sys.executable, str(FAKES / "toy_writer.py")]
# It compiles one kernel while it boots and one for its first request, and says which of them it found.
COMPILING = """
import os, pathlib, sys
sys.path.insert(0, {fakes!r})
import toy_llama
from http.server import ThreadingHTTPServer

class Handler(toy_llama.Handler):
    def complete(self, body):
        (cache / "late").touch()
        self.served.append(body)
        toy_llama.STEP = 0.05 if "SLOW" in os.environ and len(self.served) <= 5 else 0.002
        super().complete(body)

if "--help" not in sys.argv:
    Handler.served, cache = [], pathlib.Path(os.environ["TRITON_CACHE_DIR"])
    cache.mkdir(exist_ok=True)
    print("found", os.listdir(cache), flush=True)
    (cache / "early").touch()
    ThreadingHTTPServer(("127.0.0.1", int(toy_llama.flag("--port"))), Handler).serve_forever()
"""


def cold_run(lab, draft):
    (script := lab.folder / "compiling.py").write_text(COMPILING.format(fakes=str(FAKES)))
    floor = "[checks.cold_start]\nmin_ratio = 0.25"
    command = (TOY[0], str(script))
    run = lab.run(matrix=toy_matrix(floor, drafts={"d": draft}, command=command, checks=["cold_start"]))
    logs = {path.parent.name: path.read_text() for path in run.folder.glob("servers/*/boot-1.log")}
    assert "found []" in logs["toy-m-d-k3"]
    return run.result("d", "cold_start"), logs["toy-m-baseline"]


def test_after_a_steady_start_the_baseline_keeps_the_kernels_of_the_boot_and_is_not_timed_warm(lab):
    result, log = cold_run(lab, "")
    assert (result["verdict"], "found ['early']" in log) == ("pass", True)
    assert [name for name in result["figures"] if name.startswith("baseline_")] == ["baseline_cold_ttft_ms"]


def test_after_a_slow_start_the_baseline_starts_empty_and_is_timed_in_full(lab):
    result, log = cold_run(lab, 'env.SLOW = "1"')
    assert (codes(result), "found []" in log) == (["slow_start"], True)
    assert result["figures"]["baseline_ratio"] > result["figures"]["ratio"]


def test_stopping_sends_most_requests_together_and_a_failing_one_alone_again(lab):
    drafts = {"good": "", "bad": 'env.FAULT = "wrong_finish"'}
    run = lab.run(matrix=toy_matrix(drafts=drafts, command=WRITER, engine="context = 512", checks=["stopping"]))
    good, bad = (attempts(run, name) for name in drafts)
    assert sum(each["batched"] for each in good) > len(good) / 2
    assert run.outcomes("good") == {"stopping": "pass"}
    result = run.result("bad", "stopping")
    assert codes(result) == ["wrong_finish_reason"]
    assert any(each["command"] in result["details"] for each in bad if not each["batched"])


def attempts(run, draft):
    return json.loads((run.folder / f"servers/toy-m-{draft}-k3/stopping.json").read_text())["evidence"]["trials"]
