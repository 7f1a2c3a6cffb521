"""Commands for the tests of hard conditions."""

import sys

from harness import FAKES

UNRULY = [sys.executable, str(FAKES / "unruly_llama.py")]


def run_with(module, constant, value):
    """`specconform run` with one of its constants changed, for a limit or a wait that a test cannot afford."""
    change = f"import specconform.{module} as m; assert m.{constant}; m.{constant} = {value!r}"
    return sys.executable, "-c", f"{change}; import specconform.__main__", "run"
