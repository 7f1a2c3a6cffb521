"""How each client is asked for the same requests, and where it leaves its figures."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from benchmarks.load_client.server import PROMPT_TOKENS, Pace


class EngineClient(Protocol):
    name: str

    def command(self, url: str, pace: Pace, folder: Path) -> list[object]: ...

    def metrics(self, folder: Path) -> tuple[float, float]:
        """Mean TTFT and mean time per token, in milliseconds."""


class Ours:
    name = "specconform"

    def command(self, url: str, pace: Pace, folder: Path) -> list[object]:
        sizes = (pace.concurrency, pace.requests, PROMPT_TOKENS, pace.tokens)
        return [sys.executable, Path(__file__).with_name("ours.py"), url, folder, *sizes]

    def metrics(self, folder: Path) -> tuple[float, float]:
        table = json.loads((folder / "table.json").read_text())
        return table["ttft_mean_ms"], table["tpot_mean_ms"]


@dataclass
class VllmBench:
    program: Path
    tokenizer: str
    name = "vllm bench serve"

    def command(self, url: str, pace: Pace, folder: Path) -> list[object]:
        return [
            *(self.program, "bench", "serve", "--base-url", url, "--model", "paced", "--tokenizer", self.tokenizer),
            *("--max-concurrency", pace.concurrency, "--num-prompts", pace.requests, "--dataset-name", "random"),
            *("--random-input-len", PROMPT_TOKENS, "--random-output-len", pace.tokens, "--disable-tqdm"),
            *("--save-result", "--result-filename", folder / "result.json"),
        ]

    def metrics(self, folder: Path) -> tuple[float, float]:
        result = json.loads((folder / "result.json").read_text())
        return result["mean_ttft_ms"], result["mean_tpot_ms"]


@dataclass
class AiPerf:
    program: Path
    tokenizer: str
    name = "AIPerf"

    def command(self, url: str, pace: Pace, folder: Path) -> list[object]:
        return [
            *(self.program, "profile", "--url", url, "--model", "paced", "--tokenizer", self.tokenizer),
            *("--endpoint-type", "completions", "--streaming", "--isl", PROMPT_TOKENS, "--osl", pace.tokens),
            *("--concurrency", pace.concurrency, "--request-count", pace.requests, "--output-artifact-dir", folder),
            # Its cheapest settings: no tokenizing of replies, no display, no telemetry.
            *("--use-server-token-count", "--export-level", "summary", "--ui-type", "none"),
            *("--no-gpu-telemetry", "--no-server-metrics"),
        ]

    def metrics(self, folder: Path) -> tuple[float, float]:
        result = json.loads((folder / "profile_export_aiperf.json").read_text())
        return result["time_to_first_token"]["avg"], result["inter_token_latency"]["avg"]
