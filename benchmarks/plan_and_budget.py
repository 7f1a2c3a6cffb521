"""How well `plan --like` foretells a run of real llama.cpp, and how near to its `--budget` a run ends.

python benchmarks/plan_and_budget.py [--budget SECONDS] [--out DIR] [--off CHECK...]

The first run lends its speeds to the plan of the second, which has another k and seed, and one more workload. The third
has a budget, and no run to take speeds from. Run it on a quiet machine.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MATRIX = """
profile = "{profile}"
device = "cpu"
seed = {k}
engines.llamacpp = {{ install = "9222", context = 512 }}
models.q8 = {{ path = "HuggingFaceTB/SmolLM2-135M-Instruct", quant = "q8_0" }}
drafts.ngram = {{ method = "ngram", k = {k} }}

[workloads]
chat = {{ enabled = {chat}, concurrency = 1, output_tokens = 32 }}
code = {{ concurrency = 1, output_tokens = 32 }}
reasoning.enabled = false
tools.enabled = false

[checks]
cold_start.output_tokens = 16
memory = {{ concurrency = [1, 4], output_tokens = 16 }}
"""


def specconform(folder: Path, *words: str) -> tuple[str, float]:
    start = time.monotonic()
    done = subprocess.run([sys.executable, "-m", "specconform", *words], cwd=folder, capture_output=True, text=True)
    with (folder / "output.txt").open("a") as output:
        output.write(done.stdout + done.stderr)
    if done.returncode > 1:
        sys.exit(done.stdout + done.stderr)
    return done.stdout, time.monotonic() - start


def unjudged(run: Path) -> list[str]:
    results = json.loads((run / "verdict.json").read_text())["results"]
    return [f"{each['check']} ({each['verdict']})" for each in results if each["verdict"] in ("error", "inconclusive")]


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--budget", type=float, default=720)
    parser.add_argument("--out", type=Path)
    parser.add_argument("--off", nargs="+", default=[], metavar="CHECK", help="leave these out, for a short trial")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := args.out or Path(scratch)).mkdir(exist_ok=True)
        off = '[cases."*".checks]\n' + "".join(f'{check}.level = "off"\n' for check in args.off)
        for name, profile, k, chat in (
            ("first", "quick", 3, "false"),
            ("second", "quick", 5, "true"),
            ("third", "standard", 4, "true"),
        ):
            (folder / f"{name}.toml").write_text(MATRIX.format(profile=profile, k=k, chat=chat) + off)

        specconform(folder, "run", "--matrix=first.toml", "--out=first")
        plan, planning = specconform(folder, "plan", "--matrix=second.toml", "--like=first")
        (minutes,) = re.findall(r"(?m)^all .* ([\d.]+)$", plan)
        _, took = specconform(folder, "run", "--matrix=second.toml", "--out=second")
        foretold = 60 * float(minutes)
        print(f"plan --like: {foretold:.0f} s, worked out in {planning:.1f} s; the run took {took:.0f} s")
        print(f"  planned over real: {foretold / took:.2f}", flush=True)

        _, took = specconform(folder, "run", "--matrix=third.toml", "--out=third", f"--budget={args.budget}s")
        (server,) = (json.loads(path.read_text()) for path in folder.glob("third/servers/*-k4/server.json"))
        print(f"--budget {args.budget:g}s: the run took {took:.0f} s; shares of the samples: {server['shares']}")
        lacking = ", ".join(unjudged(folder / "third")) or "none"
        print(f"  real over budget: {took / args.budget:.2f}; not judged: {lacking}")


if __name__ == "__main__":
    main()
