"""Recipes for every method of an engine, with every setting that adds a flag."""

import os
import time
from pathlib import Path

from specconform._base import plugins
from specconform._matrix.schema import LOOKUP_METHODS, EngineSettings
from specconform.engines.engine import Deployment, Speculation, Weights

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class SlowToFetch(plugins.installed("engines")["vllm"]):
    def prepare(self, progress):
        Path(f"{os.getpid()}.pid").touch()
        while not Path("enough").exists():
            time.sleep(0.01)
        Path("fetched").touch()


def adapter(kind, method, *, k=3, tensor_parallel=2, args=(), **engine):
    drafter = None if method in (*LOOKUP_METHODS, "mtp") else Weights(MODEL, "main")
    deployment = Deployment(
        engine=EngineSettings(**engine or {"command": [kind]}),
        device="cpu",
        model=Weights(MODEL, "main"),
        speculation=method and Speculation(method, k, drafter),
        args=tuple(args),
        env={},
        context=512,
        max_sequences=8,
        tensor_parallel=tensor_parallel,
        memory_share=0.5,
        busiest=8,
    )
    return plugins.installed("engines")[kind](deployment)
