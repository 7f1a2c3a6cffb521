"""What specconform itself costs: a replay, collecting a large matrix, and its plugin in someone else's pytest run.

python benchmarks/overheads.py [RUN]    RUN is the run to replay; by default reports/latest, as `make demo` leaves it
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

REPEATS = 5
TWO_HUNDRED_CASES = """
engines.vllm.image = "vllm/vllm-openai:v0.35.0"
drafts.ngram = { method = "ngram", k = [1, 2, 3, 4, 5] }
drafts.mtp = { method = "mtp", k = [1, 2, 3, 4, 5] }
""" + "".join(f'models.m{number}.path = "acme/model-{number}"\n' for number in range(20))


def measure(commands: dict[str, list[str]], folder: Path) -> dict[str, float]:
    """Median seconds. The commands take turns, after a round that fills the bytecode cache."""
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    samples: dict[str, list[tuple[float, float]]] = {name: [] for name in commands}
    for _ in range(1 + REPEATS):
        for name, command in commands.items():
            wall, cpu = time.perf_counter(), _cpu_seconds()
            done = subprocess.run([sys.executable, "-m", *command], cwd=folder, env=env, capture_output=True, text=True)
            if done.returncode > 1:
                sys.exit(done.stdout + done.stderr)
            samples[name].append((time.perf_counter() - wall, _cpu_seconds() - cpu))
    medians = {}
    for name, (_, *timed) in samples.items():
        medians[name], cpu = map(statistics.median, zip(*timed, strict=True))
        print(f"{name:36}{medians[name]:6.2f} s, {cpu:.2f} s of CPU")
    return medians


def _cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main() -> None:
    run = Path(sys.argv[1] if len(sys.argv) > 1 else "reports/latest").resolve()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "large.toml").write_text(TWO_HUNDRED_CASES)
        (folder / "test_other.py").write_text("def test_it():\n    assert 1 + 1 == 2\n")
        commands = {
            "replay": ["specconform", "run", f"--replay={run}"],
            "collect 200 cases": ["specconform", "run", "--matrix=large.toml", "--collect-only", "-q"],
            "unrelated pytest": ["pytest", "-q", "test_other.py"],
            "unrelated pytest, without the plugin": ["pytest", "-q", "test_other.py", "-p", "no:specconform"],
        }
        *_, with_plugin, without = measure(commands, folder).values()
    print(f"with the plugin over without: {with_plugin / without:.3f}")


if __name__ == "__main__":
    main()
