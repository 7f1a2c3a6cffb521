"""Sharing out GPUs, with made-up cards."""

import itertools
import json
import os
import sys

import pytest
from adapters import adapter
from harness import FAKES, TOY, toy_matrix

pytestmark = pytest.mark.extended

MORE_MODELS = "".join(f'[models.{name}]\npath = "toy.gguf"\n' for name in "nop")


def logging_server(lab):
    """A toy server that notes which cards it was given, from when until when."""
    script = lab.folder / "logging_server.py"
    script.write_text(f"""
import json, os, runpy, signal, sys, time
start = time.time()
def note(*_):
    with open("stays.jsonl", "a") as file:
        print(json.dumps([os.environ["CUDA_VISIBLE_DEVICES"].split(","), start, time.time()]), file=file)
    os._exit(0)
signal.signal(signal.SIGTERM, note)
runpy.run_path({TOY[1]!r}, run_name="__main__")
""")
    return [sys.executable, str(script)]


def overlaps(lab):
    """For each two servers that were up at once, the cards that both had."""
    stays = [json.loads(line) for line in (lab.folder / "stays.jsonl").read_text().splitlines()]
    return [set(a[0]) & set(b[0]) for a, b in itertools.combinations(stays, 2) if a[1] < b[2] and b[1] < a[2]]


def test_two_workers_never_share_a_card_and_boot_no_server_twice(lab):
    pair = '[models.pair]\npath = "toy.gguf"\ntensor_parallel = 2'
    matrix = toy_matrix(MORE_MODELS, pair, device="gpu", command=logging_server(lab), drafts={"a": "", "b": ""})
    run = lab.run(
        "-n", "2", "-m", "gpu", "-k", "acceptance and not c8 or identity", matrix=matrix, env={"FAKE_GPUS": "2"}
    )
    assert (run.status, run.verdict["boots"], len(run.results())) == (0, 5 * 3, 5 * 2 * 2)
    assert {len(run.server(path.name)["boots"]) for path in run.folder.glob("servers/*")} == {1}
    assert run.server("toy-pair-a-k3")["boots"][0]["gpus"] == ["GPU-fake-0", "GPU-fake-1"]
    assert overlaps(lab), "the workers never ran side by side"
    assert not any(overlaps(lab))


def test_two_runs_take_turns_on_one_card(lab):
    lab.matrix.write_text(toy_matrix(device="gpu", command=logging_server(lab), env="TOY_STEP = 0.005"))
    env = {"FAKE_GPUS": "3", "CUDA_VISIBLE_DEVICES": "2"}
    runs = [lab.finish(process) for process in [lab.start("-k", "identity", out=out, env=env) for out in "ab"]]
    assert [run.status for run in runs] == [0, 0]
    assert {run.server("toy-m-baseline")["boots"][0]["env"]["CUDA_VISIBLE_DEVICES"] for run in runs} == {"2"}
    assert overlaps(lab) == []


def test_timings_beside_a_stranger_are_neither_pass_nor_fail(lab):
    env = {"FAKE_GPUS": "1", "FAKE_STRANGER": str(os.getpid())}
    run = lab.run("-k", "cold_start or acceptance", matrix=toy_matrix(device="gpu", command=TOY), env=env)
    assert (run.outcomes(), run.verdict["boots"]) == ({"cold_start": "inconclusive", "acceptance": "pass"}, 2)
    assert f"another process was on the GPU (pid {os.getpid()})" in run.result("good", "cold_start")["summary"]


def test_a_ceiling_is_judged_on_the_servers_own_share_of_the_card(lab):
    limits = (
        '[checks.memory]\nconcurrency = 2\nmax_peak = "2.1 GiB"\n[cases."*-tight-*".checks.memory]\nmax_peak = "2.1 GB"'
    )
    matrix = toy_matrix(limits, device="gpu", command=TOY, drafts={"roomy": "", "tight": ""})
    run = lab.run("-k", "memory", matrix=matrix, env={"FAKE_GPUS": "1", "FAKE_STRANGER": str(os.getpid())})
    assert [(result["verdict"], result["figures"]["peak_bytes"]) for result in run.results()] == [
        ("pass", 2**31),
        ("fail", 2**31),
    ]


def test_unified_memory_is_read_from_the_host(lab):
    matrix = toy_matrix("[checks.memory]\nconcurrency = 2", device="gpu", command=TOY)
    run = lab.run("-k", "memory", matrix=matrix, env={"FAKE_GPUS": "1", "FAKE_UNIFIED": "1"})
    assert run.result("good", "memory")["figures"]["source"] == "MemAvailable"


def test_both_arms_get_the_same_safe_share_of_unified_memory_and_the_report_says_so(lab):
    server = json.dumps([sys.executable, str(FAKES / "simulated_server.py"), "mtp"])
    matrix = f'profile = "quick"\nengines.vllm.command = {server}\nmodels.m.path = "."\n'
    matrix += 'drafts.mtp = { method = "mtp", k = 3 }\nchecks.memory.concurrency = 1'
    run = lab.run("-k", "memory", matrix=matrix, env={"FAKE_GPUS": "1", "FAKE_UNIFIED": str(120 * 2**30)})
    for record in map(run.server, ("vllm-m-mtp-k3", "vllm-m-baseline")):
        assert "--gpu-memory-utilization 0.8" in " ".join(record["boots"][0]["command"])
        assert any("96.00 GiB (103.1 GB)" in note for note in record["notes"])


def test_parallelism_in_the_engines_own_flags_counts_too():
    assert adapter("vllm", None, tensor_parallel=2, args=["-dp", "2", "--pipeline_parallel_size=3"]).gpu_count() == 12
    assert adapter("sglang", None, args=["--tp", "4", "--dp-size", "4", "--enable-dp-attention"]).gpu_count() == 4


def test_too_few_cards_is_an_error_before_any_boot(lab):
    run = lab.run(matrix=toy_matrix(device="gpu", engine="tensor_parallel = 4"), env={"FAKE_GPUS": "2"})
    assert (run.verdict["boots"], run.results()[0]["summary"]) == (
        0,
        "this server needs 4 GPUs, and this run can see 2",
    )
