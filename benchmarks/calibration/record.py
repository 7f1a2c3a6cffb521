"""Real runs of one matrix, over several seeds."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

# The checks whose figures change from boot to boot, and on which an upgrade is compared.
_TIMED = "(test_cold_start or test_acceptance or test_speedup) and not planted"


def record(matrix: Path, seeds: Sequence[int], again: int, out: Path, pytest_args: Sequence[str]) -> None:
    """A run that is not green is a finding like any other, so only one that left no verdict ends this."""
    for seed in seeds:
        for repeat in range(1 + again):
            name = f"{matrix.stem}-seed{seed}" + (f"-again{repeat}" if repeat else "")
            command = [sys.executable, "-m", "specconform", "run", f"--matrix={matrix}", f"--out={out / name}"]
            selection = [*(["-k", _TIMED] if repeat else []), *pytest_args]  # of two -k, the last counts
            done = subprocess.run([*command, *selection], env=os.environ | {"SEED": str(seed)})
            if done.returncode not in (0, 1):
                raise SystemExit(done.returncode)
