"""Machines unlike the usual one: with unified memory, with MIG, or with kernels still to compile."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest
from adapters import adapter
from fakes.nvml import pynvml
from harness import TOY, toy_matrix
from unruly import run_with

from specconform._base.errors import SetupError
from specconform._evidence.run import Gpu
from specconform._matrix.schema import Watchdog
from specconform.launchers import gpus, machine, memory, prefetch, unified

GIB = 2**30


@pytest.fixture
def cards(monkeypatch):
    monkeypatch.setattr(gpus, "_nvml", lambda: pynvml)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return lambda **env: [monkeypatch.setenv(name, value) for name, value in env.items()]


def test_a_card_with_mig_is_passed_over_and_named_if_it_was_needed(cards):
    cards(FAKE_GPUS="3", FAKE_MIG="0")
    assert [gpu.index for gpu in machine.require_gpus(2)] == [1, 2]
    with pytest.raises(SetupError, match="MIG is enabled on GPU 0"):
        machine.require_gpus(3)
    for chosen in ("0", "MIG-1234"):
        cards(CUDA_VISIBLE_DEVICES=chosen)
        with pytest.raises(SetupError, match=r"MIG.*baseline_url"):
            machine.require_gpus(1)


def on_a_spark(monkeypatch, kind, args=(), **settings):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=120 * GIB))
    engine, said = adapter(kind, None, args=args), []
    engine = type(engine)(replace(engine.deployment, **{"memory_share": None} | settings))
    deployment = unified.with_safe_defaults(engine, said.append).deployment
    return deployment.memory_share, deployment.watchdog.min_free_host / GIB, len(said)


def test_unified_memory_gets_a_share_and_a_floor_unless_the_matrix_has_them(monkeypatch, tmp_path):
    assert on_a_spark(monkeypatch, "vllm") == on_a_spark(monkeypatch, "sglang") == (0.8, 3.75, 2)
    assert on_a_spark(monkeypatch, "llamacpp") == (None, 3.75, 1)
    assert on_a_spark(monkeypatch, "vllm", ["--gpu_memory_utilization=0.9"]) == (None, 3.75, 1)
    (tmp_path / "c.yaml").write_text("gpu-memory-utilization: 0.9")
    assert on_a_spark(monkeypatch, "vllm", ["--config", f"{tmp_path}/c.yaml"]) == (None, 3.75, 1)
    floors = Watchdog(min_free_host="512 MiB")
    assert on_a_spark(monkeypatch, "vllm", memory_share=0.9, watchdog=floors) == (0.9, 0.5, 0)
    assert floors != Watchdog()


@pytest.mark.parametrize(("free", "waited"), [([100, 10, 10, 50, 50, 100], 4), ([100, *[90] * 50], 11)])
def test_the_next_boot_waits_while_unified_memory_comes_back(monkeypatch, free, waited):
    readings, slept = iter(free), []
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=next(readings) * GIB))
    monkeypatch.setattr(gpus, "read", lambda _: gpus.GpuReading(None, None, {}))
    monkeypatch.setattr(memory, "time", SimpleNamespace(sleep=slept.append))
    monkeypatch.setattr(memory, "clock", SimpleNamespace(now=lambda: len(slept)))
    memory.MemoryMeter([Gpu(index=0, uuid="a", name="a")]).wait_for_release()
    assert len(slept) == waited


@pytest.mark.parametrize(
    ("ours", "later", "waited"),
    [
        pytest.param({7}, [(30, {9: 30})], 0, id="another program has grown"),
        pytest.param({7}, [(0, {})], 0, id="another program has ended"),
        pytest.param({7}, [(50, {9: 30})] * 3 + [(30, {9: 30})], 3, id="ours comes back late"),
        pytest.param({7}, [(20, {7: 20})] * 30 + [(0, {})], 30, id="ours is slow to end"),
        pytest.param({1}, [(30, {9: 30})], 11, id="the pids are not ours"),
        pytest.param({1}, [(10, {7: 10})] * 3 + [(0, {})], 3, id="and another program has ended"),
    ],
)
def test_the_next_boot_waits_for_the_servers_gpu_memory_and_not_for_anothers(monkeypatch, ours, later, waited):
    slept, states = [], [(10, {9: 10})]

    def read(_):
        used, processes = states[min(len(slept), len(states) - 1)]
        return gpus.GpuReading(used * GIB, GIB, {pid: held * GIB for pid, held in processes.items()})

    monkeypatch.setattr(gpus, "read", read)
    monkeypatch.setattr(memory, "time", SimpleNamespace(sleep=slept.append))
    monkeypatch.setattr(memory, "clock", SimpleNamespace(now=lambda: len(slept)))
    meter = memory.MemoryMeter([Gpu(index=0, uuid="a", name="a", memory=80 * GIB)])
    states[:] = [(30, {7: 20, 9: 10})]
    meter.measure(ours)
    states[:] = later
    meter.wait_for_release()
    assert len(slept) == waited


def test_a_program_that_ends_hides_none_of_the_servers_memory_where_the_pids_are_not_ours(monkeypatch):
    readings = iter(gpus.GpuReading(used * GIB, GIB, {pid: used * GIB}) for pid, used in ((9, 10), (7, 20)))
    monkeypatch.setattr(gpus, "read", lambda _: next(readings))
    reading, _ = memory.MemoryMeter([Gpu(index=0, uuid="a", name="a", memory=80 * GIB)]).measure({1})
    assert reading.used == 20 * GIB


def test_nothing_is_fetched_ahead_where_its_memory_would_count_as_the_servers(cards):
    cards(FAKE_GPUS="1")
    assert prefetch.Prefetch([adapter("vllm", None)])._adapters
    cards(FAKE_UNIFIED="1")
    assert not prefetch.Prefetch([adapter("vllm", None)])._adapters


def after(script):
    """The toy server, once a shell script has run."""
    return ["sh", "-c", f'case "$*" in *--help*) ;; *) {script};; esac; exec "$@"', "sh", *TOY]


@pytest.mark.extended
def test_the_time_that_a_compiler_runs_does_not_count_against_the_boot_up_to_a_limit(lab):
    (lab.folder / "ninja").symlink_to(shutil.which("sleep"))
    matrix = toy_matrix("[timeouts]\nboot = 8", command=after("mkdir built && ./ninja 10"))
    run = lab.run("-k", "acceptance", matrix=matrix)
    assert (run.status, run.server("toy-m-good-k3")["boots"][0]["seconds"] > 10) == (0, True)
    matrix = toy_matrix("[timeouts]\nboot = 1", command=after("./ninja 600"))
    run = lab.run("-k", "acceptance", matrix=matrix, command=run_with("_runner.boot", "_LONGEST_COMPILE_SECONDS", 1))
    assert run.result("good", "acceptance")["figures"] == {"fault": "boot"}


def test_neither_arm_of_a_cold_start_finds_a_cache_at_home_but_both_find_the_rest(lab, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    for name in (".triton/old", ".cache/any/old", ".cache/huggingface/kept", ".local/kept"):
        (home / name).parent.mkdir(parents=True)
        (home / name).touch()
    look = 'find -L ~ "$TMPDIR" -name old -o -name new -o -name kept | xargs -n1 basename | sort -u >> seen'
    matrix = toy_matrix(command=after(f'{look}; touch ~/.cache/new ~/new "$TMPDIR/new"'))
    run = lab.run("-k", "cold_start", matrix=matrix, env={"HOME": str(home), "TMPDIR": "/tmp"})
    seen = (lab.folder / "seen").read_text().split()  # only the baseline may find what an earlier boot has built
    assert [name for name in seen if name != "new"] == ["kept"] * run.verdict["boots"]
    assert "new" not in seen[:2] + seen[3:]
    assert run.verdict["boots"] >= 2
    assert [len(list(home.rglob(name))) for name in ("old", "new", "kept")] == [2, 0, 2]
