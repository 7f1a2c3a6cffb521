"""The serving time of a standard run, by check, for this tree and for an earlier release.

python -m benchmarks.serving_time PYTHON [--out DIR]    PYTHON is the interpreter of a venv with the earlier release

A run that DIR has already is not made again. Other options, such as -k, go to both runs.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
Costs = dict[str, Counter[str]]  # by check


def record(python: str, folder: Path, options: list[str]) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "weights").mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("matrix.toml"), folder / "specconform.toml")
    paths = ROOT, *(ROOT / "tests/fakes" / name for name in ("", "nvml", "host"))
    machine = {"PYTHONPATH": os.pathsep.join(map(str, paths)), "FAKE_GPUS": "1", "SPECCONFORM_LOCKS": str(folder)}
    command = [python, "-m", f"{__package__}.virtual", "--out=run", *options]
    with (folder / "output.txt").open("w") as output:
        subprocess.run(command, cwd=folder, env=os.environ | machine, stdout=output, stderr=output, check=False)
    if not (folder / "traffic.json").exists():
        sys.exit((folder / "output.txt").read_text())


def costs(folder: Path) -> Costs:
    """Seconds are those of each probe, so a pause between two requests counts too."""
    found: Costs = defaultdict(Counter)
    traffic = json.loads((folder / "traffic.json").read_text())
    for path in sorted(folder.glob("run/servers/*/server.json"), reverse=True):
        server = json.loads(path.read_text())
        for check, seconds in server["seconds"].items():
            found[check]["baseline" if "baseline" in server["id"] else "speculative"] += seconds
            found[check]["seconds"] += seconds
            for step in (step for step in traffic if step.partition(".")[0] == f"{server['id']}: {check}"):
                found[check].update(traffic[step])
    found["all"] = Counter({key: sum(each[key] for each in found.values()) for key in set().union(*found.values())})
    return found


def cells(cost: Counter[str]) -> str:
    arms = f"{cost['speculative']:5.0f} +{cost['baseline']:5.0f}"
    return f"{arms} ={cost['seconds']:5.0f}{cost['requests']:9,}{cost['tokens']:9,}{cost['prefill']:10,}"


def trouble(folder: Path) -> list[str]:
    """A probe that ends early, or looks into a fault, does not cost what it would on a healthy server."""
    results = json.loads((folder / "run/verdict.json").read_text())["results"]
    unwell = (each for each in results if each["level"] == "gate" and each["verdict"] not in ("pass", "skipped"))
    return [f"{folder.name}: {each['check']} is {each['verdict']}: {each['summary'][:300]}" for each in unwell]


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("python")
    parser.add_argument("--out", type=Path)
    args, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        folders = [(args.out or Path(scratch)).resolve() / name for name in ("earlier", "now")]
        for python, folder in zip((args.python, sys.executable), folders, strict=True):
            if not (folder / "traffic.json").exists():
                record(str(Path(python).absolute()), folder, options)
        earlier, now = map(costs, folders)
        heads = f"{'spec + base =    s':>19}{'requests':>9}{'tokens':>9}{'prefill':>10}"
        print(f"{'':12}{'earlier':<50}now\n{'':12}{heads} | {heads}  ratio")
        for check in [*(name for name in earlier | now if name != "all"), "all"]:
            ratio = f"{now[check]['seconds'] / before:7.2f}" if (before := earlier[check]["seconds"]) else ""
            print(f"{check:12}{cells(earlier[check])} | {cells(now[check])}{ratio}")
        print(*(line for folder in folders for line in trouble(folder)), sep="\n")


if __name__ == "__main__":
    main()
