"""Time and peak memory of sampling a ShareGPT-format file as large as the real one.

    python benchmarks/sample_large_file.py [--megabytes 700] [--size 2000]

Each step runs in a new process, so that its peak memory is its own. Exits with 1 if a target is missed.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

MAX_SECONDS = 20.0
MAX_MIB = 200.0
MAX_CACHED_SECONDS = 1.0
STEPS = ("plain read", "plain ijson parse", "first sample", "second sample")

_COMMON = "the of and to in is that for it with as you can this be are on or by your data function example first"
_RARE = ["café", "größer", "数据", "привет", "🙂", "it's", '"quoted"', "C:\\temp", "\n\n", "\n- ", "```python\n", "{}"]


def generate(path: Path, megabytes: int) -> int:
    """Entries of about 7 KB, laid out as in the real file: indented, with non-ASCII characters escaped."""
    rng = random.Random(0)
    prose = " ".join(rng.choices(_COMMON.split() * 12 + _RARE, k=500_000))

    def passage(mean_chars: int) -> str:
        start = rng.randrange(len(prose) - 50_000)
        return prose[start : start + 20 + int(rng.expovariate(1 / mean_chars))]

    entries = written = 0
    with path.open("w", encoding="ascii") as file:
        while written < megabytes * 1_000_000:
            speakers = ["gpt"] * (rng.random() < 0.36) + ["human", "gpt"] * rng.randint(1, 6)
            turns = [{"from": who, "value": passage(250 if who == "human" else 1250)} for who in speakers]
            entry = json.dumps({"id": f"{rng.getrandbits(28):07x}_0", "conversations": turns}, indent=2)
            written += file.write((",\n" if entries else "[\n") + entry)
            entries += 1
        file.write("\n]\n")
    return entries


def run_step(step: str, path: Path, size: int) -> dict[str, Any]:
    wall, cpu, digest = time.perf_counter(), time.process_time(), None
    if step == "plain read":
        with path.open("rb") as file:
            while file.read(1 << 20):
                pass
    elif step == "plain ijson parse":
        import ijson

        with path.open("rb") as file:
            for _ in ijson.items(file, "item"):
                pass
    else:
        from specconform._prompts import load_file

        digest = load_file(path, seed=0, size=size, max_chars=4000, progress=lambda _: None).digest
    # Not ru_maxrss, which starts from the parent's peak.
    peak_kib = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    return {
        "wall": time.perf_counter() - wall,
        "cpu": time.process_time() - cpu,
        "mib": peak_kib / 1024,
        "digest": digest,
    }


def measure(step: str, path: Path, size: int) -> dict[str, Any]:
    command = [sys.executable, __file__, "--step", step, "--file", str(path), "--size", str(size)]
    environment = {**os.environ, "SPECCONFORM_CACHE": str(path.parent / "cache")}
    return dict(json.loads(subprocess.check_output(command, env=environment)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--megabytes", type=int, default=700, help="size of the generated file")
    parser.add_argument("--size", type=int, default=2000, help="prompts to sample")
    parser.add_argument("--step", choices=STEPS, help=argparse.SUPPRESS)
    parser.add_argument("--file", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.step:
        print(json.dumps(run_step(options.step, options.file, options.size)))
        return 0

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sharegpt.json")
        entries = generate(path, options.megabytes)
        print(f"{path.stat().st_size / 1e6:,.0f} MB, {entries:,} entries, {options.size:,} sampled; imports included")
        metrics = [measure(step, path, options.size) for step in STEPS]
    _, parse, first, second = metrics
    print(f"{'':<18}{'wall s':>8}{'CPU s':>8}{'peak MiB':>10}{'CPU / plain parse':>19}")
    for step, row in zip(STEPS, metrics, strict=True):
        print(f"{step:<18}{row['wall']:>8.2f}{row['cpu']:>8.2f}{row['mib']:>10.0f}{row['cpu'] / parse['cpu']:>19.2f}")
    targets = {
        f"first sample within {MAX_SECONDS:g} s": first["wall"] <= MAX_SECONDS,
        f"first sample within {MAX_MIB:g} MiB": first["mib"] <= MAX_MIB,
        f"second sample within {MAX_CACHED_SECONDS:g} s": second["wall"] <= MAX_CACHED_SECONDS,
        "both samples equal": first["digest"] == second["digest"],
    }
    for target, met in targets.items():
        print(f"{target}: {'yes' if met else 'NO'}")
    return 0 if all(targets.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
