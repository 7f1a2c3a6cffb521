"""How the time and memory to judge a run grow with its requests: python benchmarks/judge_at_scale.py"""

import random
import tempfile
import time
import tomllib
import tracemalloc
from pathlib import Path

from specconform._evidence.folder import RunFolder
from specconform._evidence.run import PromptSet, Recording
from specconform._evidence.traffic import Reply, SpecDecodeCounts, Traffic
from specconform._matrix.matrix import Matrix
from specconform.checks._shared.spec import all_checks
from specconform.checks.acceptance import judge as acceptance
from specconform.checks.acceptance.evidence import Acceptance, AcceptanceSample
from specconform.checks.speedup import judge as speedup
from specconform.checks.speedup.evidence import Speeds, SpeedSample

SIZES = (500, 5000)
REPEATS = 3
MATRIX = """
engines.vllm.command = ["vllm", "serve"]
models.m.path = "maker/model"
drafts.mtp = { method = "mtp", k = 3 }
"""
(CASE,) = Matrix.restore(Path("matrix.toml"), tomllib.loads(MATRIX)).cases.values()


def requests(count: int, rate: float, drafts: SpecDecodeCounts) -> tuple[Traffic, ...]:
    """One at a time, which is the most units for the statistics."""
    luck = random.Random(0)
    made = []
    for index in range(count):
        seconds = 128 / rate * luck.uniform(0.8, 1.2)
        reply = Reply(
            prompt_id=str(index),
            prompt_tokens=100,
            max_tokens=128,
            tokens=tuple(luck.choices(range(50_000), k=128)),
            count=128,
            first_token=0.05,
            last_token=seconds,
            chunks=50,
            seconds=seconds,
        )
        made.append(Traffic(concurrency=1, replies=(reply,), drafts=drafts, gaps={-400 + n: 2 for n in range(25)}))
    return tuple(made)


def record(folder: RunFolder, count: int) -> None:
    prompts = {"code": PromptSet(label="made up", model_written=False, digest="")}
    folder.update_server(CASE.id, baseline="baseline", prompt_sets=prompts)
    ours, theirs = (
        requests(count, 150, SpecDecodeCounts(steps=50, proposed=150, accepted=77)),
        requests(count, 100, SpecDecodeCounts()),
    )
    counted = Acceptance(samples=(AcceptanceSample(workload="code", concurrency=1, waves=ours),))
    folder.write_recording(CASE.id, "acceptance", Recording(evidence=counted, finished=True))
    for server, rounds in (CASE.id, ours), ("baseline", theirs):
        timed = Speeds(samples=(SpeedSample(workload="code", concurrency=1, rounds=rounds),))
        folder.write_recording(server, "speedup", Recording(evidence=timed, finished=True))


def judge(path: Path) -> float:
    """From the files to the judgements. Returns the CPU seconds."""
    start, folder = time.process_time(), RunFolder(path)
    judgements = (
        acceptance.reaches_floor(all_checks()["acceptance"].arms(folder, CASE.id), CASE, "code", 1),
        speedup.pays_off(all_checks()["speedup"].arms(folder, CASE.id), CASE, "code", 1),
    )
    assert all(judgement.verdict == "pass" for judgement in judgements), judgements
    return time.process_time() - start


def main() -> None:
    costs = []
    for count in SIZES:
        with tempfile.TemporaryDirectory() as scratch:
            record(RunFolder(Path(scratch)), count)
            seconds = min(judge(Path(scratch)) for _ in range(REPEATS))
            tracemalloc.start()
            judge(Path(scratch))
            costs.append((seconds, tracemalloc.get_traced_memory()[1] / 2**20))
            tracemalloc.stop()
        print(f"{count:,} requests: {costs[-1][0]:.2f} s, {costs[-1][1]:.0f} MiB")
    (seconds, memory), (more_seconds, more_memory) = costs
    growth = f"{more_seconds / seconds:.1f}x the time, {more_memory / memory:.1f}x the memory"
    print(f"{SIZES[1] // SIZES[0]}x the requests: {growth}")


if __name__ == "__main__":
    main()
