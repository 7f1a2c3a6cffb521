"""Our throughput and accept length beside those of `vllm bench serve`, on one real vLLM and the same requests.

python benchmarks/against_vllm_bench.py MATRIX PATH/bin/vllm

Boots the matrix's first case, or attaches to it. The server needs `--no-enable-prefix-caching`, since each prompt is
sent three times, and the model `chat = false`, since the other tool is given plain text.
"""

import json
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from specconform._base.progress import ProgressLog
from specconform._evidence.folder import RunFolder
from specconform._evidence.run import Selected
from specconform._evidence.traffic import total
from specconform._matrix.matrix import Matrix
from specconform._probing import encoding
from specconform._probing.job import Job
from specconform._probing.sampler import PromptSampler
from specconform._probing.session import Session
from specconform._runner import plan
from specconform._runner.boot import Booter
from specconform.checks._shared import serving
from specconform.checks.acceptance import settings as acceptance_settings
from specconform.checks.speedup import probe as speedup
from specconform.checks.speedup import settings as speedup_settings
from specconform.checks.speedup.evidence import SpeedSample


def ours(session: Session, job: Job) -> SpeedSample:
    session.shared.clear()
    (speeds,) = speedup.record(session, job)
    return speeds.samples[0]


def theirs(session: Session, job: Job, sample: SpeedSample, vllm: str, scratch: Path) -> Any:
    serial = sample.concurrency == 1  # those requests are shared with the acceptance check
    salt, indices = (acceptance_settings if serial else speedup_settings).PROMPT_SALT, range(len(sample.replies))
    prompts = job.sampler.for_load(salt, sample.workload, sample.concurrency, indices, as_is=serial)
    assert [prompt.id for prompt in prompts] == [reply.prompt_id for reply in sample.replies]
    rows = (json.dumps({"prompt": encoding.text_of(prompt)}) for prompt in prompts)
    (scratch / "prompts.jsonl").write_text("\n".join(rows))
    options = {
        "base-url": session.endpoint.url,
        "model": job.case.model.path,
        "dataset-name": "custom",
        "dataset-path": scratch / "prompts.jsonl",
        "custom-output-len": sample.replies[0].max_tokens,
        "num-prompts": len(prompts),
        "max-concurrency": sample.concurrency,
        "temperature": 0,
        "result-filename": scratch / "result.json",
    }
    flags = [f"--{name}={value}" for name, value in options.items()]
    switches = ["--skip-chat-template", "--disable-shuffle", "--disable-tqdm", "--save-result"]
    subprocess.run([vllm, "bench", "serve", *flags, *switches], check=True, stdout=sys.stderr)
    return json.loads((scratch / "result.json").read_text())


def compare(session: Session, job: Job, vllm: str, scratch: Path) -> None:
    """Ours runs before and after theirs, which shows how far the server itself drifts."""
    before = ours(session, job)
    other = theirs(session, job, before, vllm, scratch)
    both = before, ours(session, job)
    drafts = [counts for sample in both if (counts := total(traffic.drafts for traffic in sample.rounds))]
    rows: dict[str, list[float]] = {
        "total_input_tokens": [sum(reply.prompt_tokens for reply in sample.replies) for sample in both],
        "total_output_tokens": [sum(reply.count for reply in sample.replies) for sample in both],
        "output_throughput": [serving.table(sample.rounds)["output_tokens_per_s"] for sample in both],
        "spec_decode_acceptance_length": [1 + counts.accepted / counts.steps for counts in drafts],
    }
    print(f"{before.workload}, {len(before.replies)} requests at concurrency {before.concurrency}")
    for name, (first, second) in rows.items():
        difference = (first + second) / 2 / other[name] - 1
        print(
            f"  {name}: ours {first:,.2f} and {second:,.2f}, theirs {other[name]:,.2f}: {difference:+.1%}", flush=True
        )


def main(path: Path, vllm: str) -> None:
    matrix, progress = Matrix.load(path), ProgressLog(sys.stderr.write)
    case, file = next(iter(matrix.cases.values())), matrix.file
    adapter, job = plan.speculative(matrix, case), Job(case, matrix.sizes, PromptSampler(matrix, progress), ())
    launcher = plan.launcher_class(matrix, case)()
    launcher.stage(adapter, progress)
    gpus = adapter.gpu_count() if file.device == "gpu" else 0
    with tempfile.TemporaryDirectory() as scratch, launcher.reserve(gpus, progress):
        booter = Booter(RunFolder(Path(scratch)), progress, matrix, launcher, case.model.chat)
        with booter.boot(case.id, adapter, cold=False) as session:
            for name, workload in matrix.workloads.items():
                for concurrency in workload.concurrency:
                    test = Selected(case=case.id, check="speedup", workload=name, concurrency=concurrency)
                    compare(session, replace(job, tests=[test]), vllm, Path(scratch))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
