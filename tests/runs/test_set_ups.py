"""The matrices of five published set-ups, each against a simulated server that behaves as its operators reported."""

import csv
import json
import re
import sys
import tomllib

import pytest
from browser import open_html
from harness import CORE, FAKES, ROOT, SPECCONFORM, only

pytestmark = pytest.mark.extended


def inline(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {inline(item)}" for key, item in value.items()) + "}"
    return json.dumps(value)


@pytest.fixture
def act(lab):
    """Runs a matrix of fixtures/ with its limits as they are: only its servers, files and sample sizes are replaced."""

    def act(name, scene, *args, shrink=lambda matrix: None, unified=False):
        matrix = tomllib.loads((ROOT / "fixtures" / f"{name}.toml").read_text()) | {"profile": "quick"}
        for kind, engine in matrix["engines"].items():
            engine.pop("image", None), engine.pop("container", None)
            engine |= {"command": [sys.executable, str(FAKES / "simulated_server.py"), scene]}
            engine.setdefault("kind", kind)
        for table, key in ("models", "path"), ("drafts", "model"):
            for label, weights in matrix[table].items():
                if key in weights:
                    (lab.folder / label.upper()).mkdir(exist_ok=True)
                    weights[key] = label.upper()
        workloads = matrix.setdefault("workloads", {})
        workloads |= {unused: {"enabled": False} for unused in ("reasoning", "code", "tools")}
        workloads.setdefault("sharegpt", {"concurrency": 1})
        for label, workload in workloads.items():
            if workload.get("enabled", True) and workload.get("dataset") != "random":
                rows = (json.dumps({"prompt": f"{label.upper()} question {n} of many"}) for n in range(300))
                (lab.folder / f"{label}.jsonl").write_text("\n".join(rows))
                workload.pop("dataset", None)
                workload["path"] = f"{label}.jsonl"
        shrink(matrix)
        matrix.setdefault("cases", {}).update(tomllib.loads(only(*CORE, "speedup"))["cases"])
        text = "".join(f"{key} = {inline(value)}\n" for key, value in matrix.items())
        env = {"FAKE_GPUS": "2"} | ({"FAKE_UNIFIED": str(round(121.69 * 2**30))} if unified else {})
        return lab.run(*args, matrix=text, env=env)

    return act


def metrics(run, case, check, workload=None, concurrency=1):
    wanted = (case, check, workload, workload and concurrency)
    return next(
        result["figures"]
        for result in run.verdict["results"]
        if (result["case"], result["check"], result.get("workload"), workload and result.get("concurrency")) == wanted
    )


def failures(run):
    return {
        (result["case"], result["check"]) for result in run.results() if result["verdict"] not in ("pass", "skipped")
    }


def test_eagle3_passes_with_its_serving_table_and_its_training_set_flatters_it(lab, act):
    def lengthen(matrix):  # in a few steps, the server's own luck moves the accept length by 2%
        for name in "sharegpt", "training":
            matrix["workloads"][name]["output_tokens"] = 256

    run = act("sglang-eagle3", "eagle3", shrink=lengthen)
    assert (run.status, run.verdict["boots"]) == (0, 2)
    assert "against sharegpt (accept length 2.9" in run.output
    assert int(re.search(r"training flatters the drafter by (\d+)%", run.output)[1]) == pytest.approx(14, abs=3)
    with (run.folder / "serving.csv").open() as file:
        rows = {(row["arm"], row["workload"]): row for row in csv.DictReader(file)}
    ours, theirs = rows["speculative", "sharegpt"], rows["baseline", "sharegpt"]
    assert (ours["requests"], theirs["requests"], theirs["accept_length"]) == ("30", "30", "")
    assert float(ours["accept_length"]) == pytest.approx(2.93, rel=0.03)
    for latency in "e2e", "ttft", "tpot", "itl":
        assert 0 < float(ours[f"{latency}_median_ms"]) <= float(ours[f"{latency}_p99_ms"])
    assert lab.run("run", command=(*SPECCONFORM, "report"), out=None).status == 0
    with open_html(run.folder / "report.html") as visit:
        page = visit.page
        page.get_by_text("Global attachments").click()
        page.get_by_role("button", name="Does speculation pay?").click()
        shown = page.frame_locator("iframe").locator("body")
        shown.get_by_text("use eagle3-k4 for sharegpt, training").wait_for()
        assert "tpot p99 ms" in shown.inner_text()
        assert shown.locator("img").evaluate("image => image.decode().then(() => image.naturalWidth)") == 840


def test_mtp_passes_with_positions_flat_acceptance_and_the_missing_speed_up(act):
    run = act("vllm-mtp", "mtp", unified=True)
    case = "vllm-fp8-mtp-k3"
    assert run.status == 0
    assert metrics(run, case, "acceptance", "sharegpt", 32)["per_position"] == pytest.approx(
        [0.87, 0.67, 0.54], abs=0.02
    )
    assert "accept length on sharegpt is flat over concurrency" in run.output
    assert metrics(run, case, "memory")["peak_bytes"] == 106 * 2**30
    assert all(metrics(run, case, "speedup", "sharegpt", load)["speedup_interval"][0] > 1 for load in (1, 8, 32))


def test_dspark_fails_cold_start_and_loses_to_eagle_which_passes(act):
    def shrink(matrix):
        matrix["checks"]["memory"] = {"concurrency": 8}
        matrix["workloads"] |= {"sharegpt": {"enabled": False}}
        matrix["workloads"]["completions"] |= {"concurrency": 1, "requests": 12}

    run = act("sglang-cold-start", "cold_collapse", shrink=shrink)
    cases = [f"sglang-{quant}-dspark-k7" for quant in ("fp8", "nvfp4")]
    assert failures(run) == {(case, check) for case in cases for check in ("cold_start", "speedup")}
    assert run.verdict["boots"] == 6 + 2 + 2  # one more boot confirms both of a case's failures
    assert "times the speed of eagle" in run.result("fp8-dspark", "speedup")["summary"]
    assert metrics(run, cases[1], "speedup", "completions")["break_even_rate"] == pytest.approx(0.917, abs=0.1)
    (row,) = (line for line in run.output.splitlines() if line.startswith("dspark-k7") and "breaks even" in line)
    assert row.count("% accepted, breaks even at") == 2


def test_a_drafter_that_is_slower_at_every_k_fails_and_none_is_advised(act):
    def shrink(matrix):
        for shape in "8k-1k", "1k-8k", "1k-1k":
            matrix["workloads"][shape] |= {"concurrency": 1, "requests": 6}

    run = act("vllm-dspark-sweep", "slower_at_every_k", "-k", "tp1 and (8k- or 1k-)", shrink=shrink)
    assert [result["verdict"] for result in run.results(check="speedup")] == ["fail"] * 12
    assert failures(run) == {(f"tp1-bf16-dspark-k{k}", "speedup") for k in (1, 2, 4, 8)}
    assert "use no speculation for 8k-1k, 1k-8k, 1k-1k at concurrency 1" in run.output
    assert "random prompts say little about acceptance" in run.output
    evidence = json.loads((run.folder / "servers/tp1-bf16-baseline/speedup.json").read_text())["evidence"]
    shapes = [{(r["prompt_tokens"], r["count"]) for r in s["rounds"][0]["replies"]} for s in evidence["samples"]]
    assert shapes == [{(8000, 1000)}, {(1000, 8000)}, {(1000, 1000)}]


def test_dflash_fails_memory_at_128_and_mtp_is_preferred(act):
    run = act(
        "vllm-memory-ceiling",
        "memory_ceiling",
        shrink=lambda matrix: matrix["checks"]["memory"].update(requests=256),
        unified=True,
    )
    assert failures(run) == {("vllm-nvfp4-dflash-k11", "memory")}
    memory = run.result("dflash", "memory")
    assert "the watchdog killed the server" in memory["summary"]
    found = memory["figures"]
    assert (memory["concurrency"], found["highest_safe_concurrency"], found["tainted_concurrency"]) == (128, 64, 128)
    assert 0 < found["ladder_done"][1] < found["ladder_planned"][1]
    assert run.result("dflash", "acceptance")["figures"]["length"] == pytest.approx(3.85, rel=0.05)
    for advice in "use mtp-k3 for sharegpt", "at concurrency 128, prefer mtp-k3", "levels off at concurrency 64":
        assert advice in run.output
