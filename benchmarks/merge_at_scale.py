"""The memory to merge many cases, and the size of their report: python benchmarks/merge_at_scale.py [CASES]

Every case is a copy of a real vLLM run of all the default checks at the standard profile, in a shard of its own and
with a baseline of its own, which is the most evidence that a case can bring.
"""

import argparse
import importlib
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
STORED = "vllm-whole"
MOST_MEMORY, MOST_BYTES_A_CASE, FEWEST_CASES = 2**30, 10**6, 20


def make_shards(folder: Path, count: int) -> list[Path]:
    with tarfile.open(ROOT / "tests" / "stored" / f"{STORED}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    source = folder / STORED
    manifest = json.loads((source / "run.json").read_text())
    matrix = manifest["matrix"]
    del matrix["cases"]
    matrix["models"] = {f"m{number}": matrix["models"]["bf16"] for number in range(count)}
    matrix["drafts"] = {"draft": matrix["drafts"]["draft"]}
    shards = [folder / f"shard-{number}" for number in range(count)]
    for number, shard in enumerate(shards):
        for file in (source / "selection.json", source / "verdict.json", *source.glob("servers/*/*")):
            copy = shard / str(file.relative_to(source)).replace("vllm-bf16", f"vllm-m{number}")
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(file.read_bytes().replace(b"vllm-bf16", f"vllm-m{number}".encode()))
        (shard / "run.json").write_text(json.dumps(manifest))
    return shards


def peak_memory(*arguments: str | Path, log: Path) -> int:
    """Of the command's largest process, in bytes."""
    with log.open("w") as output:
        process = subprocess.Popen([sys.executable, "-m", "specconform", *arguments], stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in (0, 1):  # the stored run has two real bugs, so the merge is red
        sys.exit(log.read_text()[-2000:])
    return usage.ru_maxrss * 1024


def assert_opens(report: Path) -> None:
    sys.path.insert(0, str(ROOT / "tests"))
    with importlib.import_module("browser").open_html(report) as visit:
        visit.page.locator("#decision a").first.click()
        visit.page.get_by_test_id("test-result-info-title").wait_for()
    assert (visit.requests, visit.errors) == ([], [])


def measure(folder: Path, count: int) -> bool:
    run = folder / "run"
    merging = peak_memory("merge", *make_shards(folder, count), "--out", run, log=folder / "merge.log")
    results = json.loads((run / "verdict.json").read_text())["results"]
    assert len({result["case"] for result in results if result["verdict"] == "pass"}) == count
    assert all(result["verdict"] != "error" for result in results)
    print(f"{count} cases: merged in {merging / 2**20:,.0f} MiB", flush=True)
    building = peak_memory("report", run, log=folder / "report.log")
    size = (run / "report.html").stat().st_size
    print(f"the report: {size / 1e6:.1f} MB, {size / 1e6 / count:.2f} MB a case, built in {building / 2**20:,.0f} MiB")
    assert_opens(run / "report.html")
    print("it opens in Chromium, and its first finding leads to a test")
    return merging <= MOST_MEMORY and (count < FEWEST_CASES or size < count * MOST_BYTES_A_CASE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=int, nargs="?", default=200)
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if measure(Path(scratch), parser.parse_args().cases) else "a target was missed")


if __name__ == "__main__":
    main()
