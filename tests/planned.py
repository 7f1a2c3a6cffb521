"""Both arms of a matrix with one case, as a run would plan them."""

import json
from dataclasses import dataclass

from specconform._matrix.matrix import Matrix
from specconform._runner import plan, validation
from specconform.engines.engine import Engine

COMMANDS = {"vllm": ["vllm", "serve"], "sglang": ["sglang", "serve"], "llamacpp": ["llama-server"]}


@dataclass
class Planned:
    matrix: Matrix
    speculative: Engine
    baseline: Engine

    @property
    def missing(self):
        problems = validation.missing(self.matrix, next(iter(self.matrix.cases.values())))
        return [problem for problem in problems if ".args: " in problem]


def planned(folder, kind, *, path="m.gguf", draft=None, top="", **engine):
    if not {"image", "install"} & engine.keys():
        engine.setdefault("command", COMMANDS[kind])
    tables = {
        f"engines.{kind}": engine,
        "models.m": {"path": path},
        "drafts.d": {"method": "ngram", "k": 3} | (draft or {}),
    }
    (folder / "m.toml").write_text(top + "".join(f"\n{name} = {_inline(table)}" for name, table in tables.items()))
    validation.validate(matrix := Matrix.load(folder / "m.toml"))
    case = next(iter(matrix.cases.values()))
    return Planned(matrix, plan.speculative(matrix, case), plan.baseline(matrix, case))


def values(engine, flag):
    """Of each time that the flag is on the command line."""
    words = engine.flags("HOST", "PORT")
    return [words[at + 1] for at, word in enumerate(words) if word == flag]


def _inline(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_inline(item)}" for key, item in value.items()) + "}"
    return json.dumps(value)
