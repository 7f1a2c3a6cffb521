"""Matrices for `fakes/paged_server.py`."""

import sys

from harness import FAKES, toy_matrix

SERVER = (sys.executable, str(FAKES / "paged_server.py"))


def paged_matrix(folder, drafts, *tables, engine="", **options):
    """`drafts` maps each draft's name to its variables."""
    drafts = {name: f"env = {{ {variables} }}" for name, variables in drafts.items()}
    text = toy_matrix(*tables, drafts=drafts, command=SERVER, engine=f"context = 512\n{engine}", **options)
    return text.replace('"llamacpp"', '"vllm"').replace('"toy.gguf"', f'"{folder}"')


def faults(*names):
    return {name: f'FAULT = "{name}"' for name in names}
