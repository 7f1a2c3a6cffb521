"""Our load client, `vllm bench serve` and AIPerf against one paced server that knows the truth.

    python -m benchmarks.load_client --vllm PATH --aiperf PATH

It needs Linux and two idle cores: one for the server, one for all of a client's processes.
Exits with 1 unless every target is met; a target whose peer was left out is not.
"""

import argparse
import os
import sys
from dataclasses import replace
from pathlib import Path

from benchmarks.load_client import trial
from benchmarks.load_client.clients import AiPerf, EngineClient, Ours, VllmBench
from benchmarks.load_client.server import Pace

MAX_CPU_RATIOS = {VllmBench.name: 0.7, AiPerf.name: 0.35}
MIN_CHUNKS_PER_SECOND = 50_000
MAX_MIB = 200
MAX_TTFT_ERROR_MS = 2
MAX_TPOT_ERROR_PERCENT = 1

SHORT = Pace(concurrency=128, requests=128, chunks=256, tokens_per_chunk=1, gap=0.01)
LONG = replace(SHORT, requests=896)
FLOOD = Pace(concurrency=512, requests=1024, chunks=512, tokens_per_chunk=1, gap=0.0098)
# Short replies, in which a miscounted first chunk shows.
WIDE = [
    Pace(concurrency=512, requests=1024, chunks=64, tokens_per_chunk=1, gap=0.025),
    Pace(concurrency=512, requests=1024, chunks=16, tokens_per_chunk=4, gap=0.1),
]

Target = tuple[str, str, bool]  # what is asked, the figure, and whether it is met


def run(client: EngineClient, pace: Pace, core: int) -> trial.Trial:
    done = trial.run(client, pace, core)
    print(
        f"{client.name:<17}{pace.concurrency:>12}{pace.tokens_per_chunk:>14}{done.chunks:>9,}"
        f"{done.chunks_per_second:>10,.0f}{done.cpu:>7.2f}{done.mib:>10.0f}"
        f"{done.ttft_error_ms:>+15.2f}{done.tpot_error_percent:>+14.2f}",
        flush=True,
    )
    return done


def cost(clients: list[EngineClient], core: int) -> list[Target]:
    micros = {}
    for client in clients:
        short, long = run(client, SHORT, core), run(client, LONG, core)
        micros[client.name] = 1e6 * (long.cpu - short.cpu) / (long.chunks - short.chunks)
    targets = []
    for peer, most in MAX_CPU_RATIOS.items():
        asked = f"CPU per chunk at most {most:g}x that of {peer}"
        if peer in micros:
            ours, theirs = micros[Ours.name], micros[peer]
            targets.append((asked, f"{ours / theirs:.2f}x ({ours:.1f} us, {theirs:.1f} us)", ours <= most * theirs))
        else:
            targets.append((asked, "not measured", False))
    return targets


def capacity(core: int) -> list[Target]:
    done = run(Ours(), FLOOD, core)
    # A client that falls behind reads first chunks late, and stretches each reply.
    in_step = done.ttft_error_ms < 1000 * FLOOD.gap and abs(done.tpot_error_percent) <= MAX_TPOT_ERROR_PERCENT
    return [
        (
            f"keeps up with {MIN_CHUNKS_PER_SECOND:,} chunks/s on one core",
            f"{done.chunks_per_second:,.0f}, {done.ttft_error_ms:.1f} ms behind",
            done.chunks_per_second >= MIN_CHUNKS_PER_SECOND and in_step,
        ),
        (f"peak memory under {MAX_MIB} MiB at concurrency 512", f"{done.mib:.0f} MiB", done.mib < MAX_MIB),
    ]


def accuracy(clients: list[EngineClient], pace: Pace, core: int) -> list[Target]:
    ours = {client.name: run(client, pace, core) for client in clients}[Ours.name]
    ttft, tpot, shape = ours.ttft_error_ms, ours.tpot_error_percent, f"chunks of {pace.tokens_per_chunk}"
    return [
        (f"mean TTFT within {MAX_TTFT_ERROR_MS} ms, {shape}", f"{ttft:+.2f} ms", abs(ttft) <= MAX_TTFT_ERROR_MS),
        (f"TPOT within {MAX_TPOT_ERROR_PERCENT}%, {shape}", f"{tpot:+.2f}%", abs(tpot) <= MAX_TPOT_ERROR_PERCENT),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--vllm", type=Path, help="the vllm program")
    parser.add_argument("--aiperf", type=Path, help="the aiperf program")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="for the peers' prompts")
    options = parser.parse_args()
    clients: list[EngineClient] = [Ours()]
    for peer, program in ((VllmBench, options.vllm), (AiPerf, options.aiperf)):
        if program and not os.access(program, os.X_OK):
            parser.error(f"{program} is not a program")
        clients += [peer(program.absolute(), options.tokenizer)] if program else []
    server_core, *others = sorted(os.sched_getaffinity(0))
    if not others:
        parser.error("it needs two cores")
    os.sched_setaffinity(0, {server_core})
    core = others[-1]

    print(f"{'':<17} concurrency  tokens/chunk   chunks  chunks/s  CPU s  peak MiB  TTFT error ms  TPOT error %")
    targets = cost(clients, core) + capacity(core)
    for pace in WIDE:
        targets += accuracy(clients, pace, core)
    print()
    for asked, metric, met in targets:
        print(f"{asked:<53}{metric:<30}{'met' if met else 'NOT MET'}")
    return 0 if all(met for _, _, met in targets) else 1


if __name__ == "__main__":
    sys.exit(main())
