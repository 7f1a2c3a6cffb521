"""One client against one paced server, and what all of the client's processes used."""

import asyncio
import contextlib
import ctypes
import os
import resource
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import psutil
import uvloop

from benchmarks.load_client.clients import EngineClient
from benchmarks.load_client.server import Connection, Pace, PacedServer

_SAMPLE_SECONDS = 0.25
_LIMIT_SECONDS = 300
_PR_SET_CHILD_SUBREAPER = 36


@dataclass(frozen=True)
class Trial:
    chunks: int
    chunks_per_second: float
    cpu: float  # seconds, from the first request until the last process has ended
    mib: float
    ttft_error_ms: float
    tpot_error_percent: float


def run(client: EngineClient, pace: Pace, core: int) -> Trial:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # so that an orphan's CPU time is counted too
    with tempfile.TemporaryDirectory() as folder:
        return uvloop.run(_run(client, pace, core, Path(folder)))


async def _run(client: EngineClient, pace: Pace, core: int, folder: Path) -> Trial:
    start_up: list[float] = []
    server = PacedServer(pace, on_first_request=lambda: start_up.append(_cpu_so_far()))
    listener = await asyncio.get_running_loop().create_server(lambda: Connection(server), "127.0.0.1", 0, backlog=4096)
    pacing = asyncio.create_task(server.run())
    command = client.command(f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}", pace, folder)
    output = folder / "output.txt"
    async with listener:
        mib = await _supervise(["taskset", "--cpu-list", str(core), *map(str, command)], output)
    pacing.cancel()
    try:
        ttft, tpot = client.metrics(folder)
    except (OSError, KeyError):
        raise SystemExit(f"{client.name} left no figures:\n{output.read_text()[-3000:]}") from None
    chunks = sum(stream.sent for stream in server.streams)
    if chunks != pace.requests * pace.chunks:
        raise SystemExit(f"{client.name} took {chunks:,} chunks, not {pace.requests * pace.chunks:,}")
    return Trial(
        chunks=chunks,
        chunks_per_second=server.chunks_per_second(),
        cpu=_cpu_so_far() - start_up[0],
        mib=mib,
        ttft_error_ms=ttft - server.ttft_ms(),
        tpot_error_percent=100 * (tpot / server.tpot_ms() - 1),
    )


async def _supervise(command: list[str], output: Path) -> float:
    """Run it until none of its processes is left. Returns their peak memory in MiB, summed."""
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    with output.open("wb") as file:
        process = subprocess.Popen(command, stdout=file, stderr=file, cwd=output.parent, env=environment)
    peak_kib = 0
    try:
        async with asyncio.timeout(_LIMIT_SECONDS):
            while family := _family():
                peak_kib = max(peak_kib, sum(map(_peak_kib, family)))
                await asyncio.sleep(_SAMPLE_SECONDS)
                with contextlib.suppress(ChildProcessError):
                    while (ended := os.wait4(-1, os.WNOHANG))[0]:
                        peak_kib = max(peak_kib, ended[2].ru_maxrss)
    finally:
        for member in _family():
            member.kill()
        process.wait()
    return peak_kib / 1024


def _family() -> list[psutil.Process]:
    return psutil.Process().children(recursive=True)


def _peak_kib(process: psutil.Process) -> int:
    with contextlib.suppress(OSError, IndexError):  # it has just ended
        return int(Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0])
    return 0


def _cpu_so_far() -> float:
    """Of every process that this one has started, alive or not."""
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = ended.ru_utime + ended.ru_stime
    for process in _family():
        with contextlib.suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            seconds += times.user + times.system + times.children_user + times.children_system
    return seconds
