"""Each method's command line, put to the engine's own parser. `make test-cpu-engines` runs this."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from adapters import adapter

from specconform._base import plugins

# These need a GPU or a drafter of their own kind, so the engine reads their flags and then stops, for this reason.
PARSED_ONLY = {("vllm", "dflash"): "DFlash", ("sglang", "dflash"): "device", ("sglang", "dspark"): "device"}


@pytest.mark.skipif("CPU_ENGINES" not in os.environ, reason="needs real vLLM and SGLang: make test-cpu-engines")
@pytest.mark.parametrize("kind", ["vllm", "sglang"])
def test_the_engine_accepts_every_command_line_and_not_a_misspelt_one(kind):
    methods = [None, *plugins.installed("engines")[kind].methods]
    lines = [adapter(kind, method, tensor_parallel=1).flags("127.0.0.1", "18000") for method in methods]
    answered = subprocess.run(
        [Path(os.environ["CPU_ENGINES"], "bin", f"{kind}-python"), Path(__file__).with_name("parse_command.py"), kind],
        input="".join(f"{json.dumps(line)}\n" for line in [*lines, [*lines[0], "--no-such-flag"]]),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    *answers, misspelt = map(json.loads, answered.stdout.splitlines())
    assert (misspelt["accepted"], misspelt["stage"]) == (False, "parse")
    for method, answer in zip(methods, answers, strict=True):
        if reason := PARSED_ONLY.get((kind, method)):
            assert answer["stage"] == "config", answer
            assert answer["accepted"] or reason.lower() in answer["error"].lower(), answer
        else:
            assert answer["accepted"], (method, answer)
