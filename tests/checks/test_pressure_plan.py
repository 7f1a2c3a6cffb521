"""The loads that `memory` plans, and what the adapters tell it."""

from dataclasses import replace

import pytest
from adapters import adapter

from specconform._evidence.run import ServerSettings
from specconform.checks.memory.pressure_plan import Planned, Planner
from specconform.engines.internals import Layout

STANDARD = Planner(
    Layout(kv_tokens=727_328, prefill_chunks=(8192,)),
    room=32_736,
    width=128,
    k=3,
    block=16,
    reply=48,
    growth=256,
    longest=16_384,
    most_tokens=2**20,
)


def planned(planner, kind):
    return [each for each in planner.loads() if isinstance(each, Planned) and each.kind == kind]


def tokens(load):
    return sum(size.prompt for size in load.sizes), sum(size.prompt + size.reply for size in load.sizes)


@pytest.mark.parametrize(
    ("pool", "room", "width", "block"),
    [(727_328, 32_736, 128, 16), (513_498, 8160, 128, 272), (928_828, 8160, 128, 272), (400_000, 262_112, 48, 1600)],
)
def test_the_prompts_fit_the_cache_and_the_replies_outgrow_it(pool, room, width, block):
    (load,) = planned(
        replace(STANDARD, layout=Layout(kv_tokens=pool), room=room, width=width, block=block), "preempting"
    )
    prompts, everything = tokens(load)
    assert prompts < pool < everything - max(size.prompt for size in load.sizes)
    assert load.concurrency == len(load.sizes) <= width
    assert max(size.prompt + size.reply for size in load.sizes) <= room
    assert any(size.prompt // block < (size.prompt + size.reply) // block for size in load.sizes)


@pytest.mark.parametrize(
    "change",
    [
        {"width": 16},
        {"most_tokens": 500_000},
        {"layout": Layout()},
        {"layout": Layout(private_kv=True, preempts=False)},
    ],
)
def test_a_cache_that_no_bounded_load_can_fill_is_left_out(change):
    *_, gap, last = replace(STANDARD, **change).loads()
    assert (gap.startswith(("preemption (", "a full KV cache (")), last.kind) == (True, "after_load")


def test_an_engine_that_refuses_gets_what_just_fits_and_then_more():
    planner = replace(STANDARD, layout=Layout(kv_tokens=32_768, preempts=False), width=4)
    (fitting,), (overfull,) = planned(planner, "nearly_full"), planned(planner, "overfull")
    assert tokens(fitting)[1] == 32_768 - 4 * 4 < 32_768 < tokens(overfull)[1]


def test_long_prompts_come_in_pairs_and_end_around_a_chunk():
    (together,) = planned(STANDARD, "together")
    assert ([size.prompt for size in together.sizes], together.concurrency) == ([16_384, 16_384], 2)
    assert [load.sizes[0].prompt for load in planned(STANDARD, "chunk_edge")] == [8192, 8193, 8196]
    assert not planned(replace(STANDARD, width=1), "together")


def told(kind, args, log="", env=None, **settings):
    plain = adapter(kind, None, args=args)
    server = type(plain)(replace(plain.deployment, env=env or {}, max_sequences=None, device="gpu"))
    reported = ServerSettings(version="1", context=4096, **settings)
    return server._layout(reported, log), {each.kind: bool(each.left_out) for each in server._state_changes(reported)}


def test_a_chunk_is_what_the_scheduler_may_use():
    log = "Chunked prefill is enabled with max_num_batched_tokens=8192."
    assert told("vllm", [], log)[0].prefill_chunks == (8192,)
    assert told("vllm", [], f"{log}\nmax_num_scheduled_tokens is set to 7168 based on")[0].prefill_chunks == (7168,)
    assert told("vllm", ["--long-prefill-token-threshold", "2000"], log)[0].prefill_chunks == (2000,)
    assert told("sglang", [], other={"chunked_prefill_size": "-1"})[0].prefill_chunks == ()
    assert told("llamacpp", ["-ub", "256"])[0].prefill_chunks == (256, 2048)


@pytest.mark.parametrize(
    ("args", "pool"),
    [
        (["-c", "4096"], 4096),
        (["-c", "4096", "-np", "4"], None),
        (["-c", "4096", "-np", "4", "-kvu"], 4096),
        (["-c", "4096", "--no-kv-unified"], None),
    ],
)
def test_slots_share_a_cache_only_if_it_is_unified(args, pool):
    assert told("llamacpp", args, max_sequences=4)[0].kv_tokens == pool


@pytest.mark.parametrize(
    ("kind", "args", "env", "left_out"),
    [
        ("vllm", [], {}, {}),
        ("vllm", ["--enable-sleep-mode"], {}, {"sleep": True, "deep_sleep": True}),
        ("vllm", [], {"VLLM_SERVER_DEV_MODE": "1"}, {"reset": False}),
        ("sglang", ["--enable-memory-saver"], {}, {"reset": False, "sleep": False}),
        ("llamacpp", ["--sleep-idle-seconds", "-1"], {}, {}),
        ("llamacpp", ["--sleep-idle-seconds", "600"], {}, {"sleep": True}),
        ("llamacpp", [], {"LLAMA_ARG_SLOT_SAVE_PATH": "/slots"}, {"reset": False, "restore": False}),
    ],
)
def test_flags_enable_the_routes_that_change_state(kind, args, env, left_out):
    assert told(kind, args, env=env)[1] == left_out


def test_a_hybrid_on_sglang_keeps_state_at_its_track_interval():
    settings = ServerSettings(version="1", context=1, other={"page_size": "64", "mamba_track_interval": "256"})
    assert adapter("sglang", None).client(None, 3).cache_block(settings) == 256
