"""Goodput and arrival rates, against a paced server that knows the truth.

    python -m benchmarks.goodput

It needs Linux and two idle cores: one for the server, one for the client. Exits with 1 unless every target is met.
"""

import argparse
import asyncio
import os
import resource
import sys
from typing import NamedTuple

import numpy as np
import uvloop

from benchmarks.goodput.client import schedule
from benchmarks.goodput.server import QueueingServer
from benchmarks.load_client.server import Connection, Pace
from specconform.checks.goodput.settings import Slo

MAX_GOODPUT_ERROR_PERCENT = 2
MAX_RATE_ERROR_PERCENT = 1
MAX_LATE_MS = 10  # for 99 arrivals in 100
WIDE = 512
SLO = Slo(ttft_ms=250, tpot_ms=30)
_TOKENS, _SECONDS_PER_TOKEN = 64, 0.025  # so a reply takes 1.7 s on average
_LIMIT_SECONDS = 300


class Scene(NamedTuple):
    name: str
    rate: float
    slots: int
    tokens_per_chunk: int


SCENES = [
    Scene("slots to spare", 40, 256, 1),
    Scene("nearly full", 70, 128, 4),
    Scene("overloaded", 85, 128, 4),
    Scene("wide", 320, 2048, 1),
    Scene("wide and nearly full", 320, 560, 4),
]


async def serve(scene: Scene, count: int, core: int) -> tuple[QueueingServer, float]:
    """The server after the load, and the goodput that the client reported."""
    size = scene.tokens_per_chunk
    pace = Pace(scene.slots, count, _TOKENS // size, size, _SECONDS_PER_TOKEN * size)
    server = QueueingServer(pace, on_first_request=lambda: None, slots=scene.slots)
    listener = await asyncio.get_running_loop().create_server(lambda: Connection(server), "127.0.0.1", 0, backlog=4096)
    pacing = asyncio.create_task(server.run())
    url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
    command = ["taskset", "--cpu-list", core, sys.executable, "-m", "benchmarks.goodput.client"]
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    words = map(str, [*command, url, scene.rate, count, _TOKENS, *SLO])
    client = await asyncio.create_subprocess_exec(*words, stdout=asyncio.subprocess.PIPE, env=environment)
    try:
        async with listener, asyncio.timeout(_LIMIT_SECONDS):
            said, _ = await client.communicate()
    finally:
        pacing.cancel()
        if client.returncode is None:
            client.kill()
    if client.returncode or len(server.streams) != count:
        raise SystemExit(f"the client sent {len(server.streams):,} of {count:,} requests")
    return server, float(said)


def measure(scene: Scene, seconds: float, core: int) -> bool:
    due = np.array(schedule(scene.rate, count := round(scene.rate * seconds)))
    server, reported = uvloop.run(serve(scene, count, core))
    truth = server.goodput(SLO)
    error, rate_error = 100 * (reported / truth - 1), 100 * (server.rate() / scene.rate - 1)
    offsets = np.array([stream.arrived for stream in server.streams]) - due
    late = 1000 * float(np.quantile(offsets - offsets.min(), 0.99))
    met = abs(error) <= MAX_GOODPUT_ERROR_PERCENT and abs(rate_error) <= MAX_RATE_ERROR_PERCENT and late <= MAX_LATE_MS
    met &= server.most_open >= WIDE or "wide" not in scene.name
    print(
        f"{scene.name:<21}{scene.rate:>6g}{server.most_open:>11}{truth:>14.1f}{reported:>10.1f}{error:>+9.2f}"
        f"{rate_error:>+14.2f}{late:>13.1f}  {'met' if met else 'NOT MET'}",
        flush=True,
    )
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=20, help="of arrivals in each scene")
    options = parser.parse_args()
    server_core, *others = sorted(os.sched_getaffinity(0))
    if not others:
        parser.error("it needs two cores")
    os.sched_setaffinity(0, {server_core})
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    print(
        f"Targets: goodput within {MAX_GOODPUT_ERROR_PERCENT}%, the rate within {MAX_RATE_ERROR_PERCENT}%, "
        f"99% of arrivals within {MAX_LATE_MS} ms; a wide scene has {WIDE} in flight.\n"
        f"{'':<21}  rate  in flight  true goodput  reported  error %  rate error %  P99 late ms"
    )
    missed = [scene for scene in SCENES if not measure(scene, options.seconds, others[-1])]
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
