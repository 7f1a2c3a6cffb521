"""Reading who got the cores."""

import os
import socket
import sys
import threading
import time

import pytest
from harness import wait_for

from specconform.launchers import cgroup, network
from specconform.launchers.attached import AttachedInstance
from specconform.launchers.cpu import CoreTime, Totals, cpu_use
from specconform.launchers.threads import ThreadTime, ThreadWatch

linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
START = Totals(0, dict.fromkeys(range(8), CoreTime(0, 0, 0)), 0)
STARVED = [ThreadTime(10, 5, 5)] * 2
TWO_FULL = {core: CoreTime(10, 0, 0) if core < 2 else CoreTime(0, 10, 0) for core in range(8)}


def test_only_the_cores_that_the_server_may_use_count():
    pinned, free = (cpu_use(START, Totals(10, TWO_FULL, ours=10), STARVED, range(n), None) for n in (2, 8))
    assert (pinned.cores, pinned.foreign, pinned.idle, pinned.waited) == (2, 10, 0, 10)
    assert (free.cores, free.foreign, free.idle) == (8, 10, 60)


@pytest.mark.parametrize(("ours", "foreign"), [(10, 10), (20, 0)])
def test_a_quota_that_has_run_out_leaves_no_core_idle(ours, foreign):
    after = Totals(10, TWO_FULL, ours=ours, under_quota=20, ours_under_quota=ours)
    use = cpu_use(START, after, STARVED, range(8), quota=2)
    assert (use.cores, use.foreign, use.idle) == (2, foreign, 0)


def test_stolen_time_counts_as_far_as_the_server_was_running():
    after = Totals(10, {0: CoreTime(6, 0, 4)}, ours=6)
    assert [cpu_use(START, after, busy, [0], None).stolen for busy in ([ThreadTime(10, 10, 0)], [])] == [4, 0]


def test_a_thread_that_mostly_sleeps_is_not_busy_however_late_it_wakes():
    assert (ThreadTime(10, 0.5, 4).is_busy, ThreadTime(10, 1, 9).is_busy) == (False, True)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/pod/job",
            {"pod/cpu.max": "150000 100000", "pod/cpu.stat": "usage_usec 7000000\n", "pod/job/cpu.max": "max 100000"},
        ),
        (
            "3:cpu,cpuacct:/not/mounted\n0::/",
            {
                "cpu/cpu.cfs_quota_us": "150000",
                "cpu/cpu.cfs_period_us": "100000",
                "cpuacct/cpuacct.usage": "7" + 9 * "0",
            },
        ),
    ],
    ids=["v2", "v1"],
)
def test_a_quota_is_found_above_a_process(tmp_path, monkeypatch, membership, files):
    for name, text in (files | {"proc/5/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cgroup, "PROC", tmp_path / "proc")
    monkeypatch.setattr(cgroup, "CGROUPS", tmp_path)
    quota = cgroup.tightest_quota(5)
    assert (quota.cores, quota.used_seconds(), quota.covers(5), quota.covers(6)) == (1.5, 7, True, False)


@linux
def test_a_thread_that_lives_for_one_request_is_counted():
    watch = ThreadWatch([os.getpid()])

    def work():
        while time.thread_time() < 0.02:
            pass
        wait_for(lambda: (seen := watch._last.get(threading.get_native_id())) and seen.ran > 0.01)

    (thread := threading.Thread(target=work)).start()
    thread.join()
    assert watch.stop()[thread.native_id].ran > 0.01


@linux
def test_an_attached_server_is_measured_only_if_it_is_on_this_machine():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        assert os.getpid() in network.processes_behind(url)
        with AttachedInstance(url)._measuring_cpu() as since:
            assert since().cores == len(os.sched_getaffinity(0))
        with AttachedInstance(url.replace("127.0.0.1", "elsewhere.invalid"))._measuring_cpu() as since:
            assert since().seconds == 0
