"""Starts `specconform run` for one value at a time, unless the folder of the search has that run already."""

import contextlib
import ctypes
import hashlib
import os
import re
import signal
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from specconform._base.errors import InputError
from specconform._base.folders import Progress, wait_for_lock
from specconform._cli.bisect.readings import Reading
from specconform._cli.bisect.search import Purpose
from specconform._evidence.folder import RunFolder
from specconform._matrix.matrix import Matrix
from specconform._runner import plan, repeat
from specconform._runner.options import Options, load_matrix

_REFUSED = (4, 5)  # a wrong option or file, and no test selected
_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Trial:
    value: str
    purpose: Purpose
    folder: Path | None  # None if the matrix refused the value
    reading: Reading


class Runs:
    def __init__(
        self, name: str, options: Options, passed_on: Sequence[str], glob: str | None, out: Path, say: Progress
    ) -> None:
        self.trials: list[Trial] = []
        self._name, self._options, self._passed_on, self._glob = name, options, passed_on, glob
        self._out, self._say = out, say
        self._matrices: dict[str, Matrix | InputError] = {}
        self._taken = Counter[str]()
        self._approved = RunFolder(options.against).manifest().started if options.against else None

    def matrix(self, value: str) -> Matrix | InputError:
        """An engine's build may lack what the matrix asks for, and then only this value is refused."""
        if value not in self._matrices:
            try:
                with _variable(self._name, value):
                    self._matrices[value] = load_matrix(self._options)
            except InputError as error:
                self._matrices[value] = error
        return self._matrices[value]

    def check(self, values: Sequence[str]) -> Matrix:
        """Raises InputError unless some value gives a matrix that reads the variable."""
        matrix = next((each for each in map(self.matrix, values) if isinstance(each, Matrix)), self.matrix(values[0]))
        if isinstance(matrix, InputError):
            raise matrix
        if self._name not in (read := matrix.source.variables):
            known = ", ".join(read) or "no variable"
            raise matrix.source.error(f"has no ${{{self._name}}} to vary; it reads {known}")
        return matrix

    def run(self, value: str, keyword: str, purpose: Purpose) -> Trial:
        if isinstance(matrix := self.matrix(value), InputError):
            trial = Trial(value, purpose, None, Reading(str(matrix)))
        else:
            folder = self._folder(matrix, value, keyword)
            if _is_reusable(folder):
                self._say(f"{self._name}={value} ({purpose}): stored in {folder.path}")
            else:
                self._say(f"{self._name}={value} ({purpose}): running into {folder.path}")
                self._start(matrix, value, keyword, folder)
            trial = Trial(value, purpose, folder.path, Reading.of(folder, matrix, self._glob))
        self.trials.append(trial)
        return trial

    def _folder(self, matrix: Matrix, value: str, keyword: str) -> RunFolder:
        """Its name holds a digest of all that shapes the run, so a changed search never meets an old run."""
        secrets = repeat.origin_of(matrix, self._options.here).secrets
        read = matrix.source.variables | repeat.inherited(os.environ)
        variables = {name: each for name, each in read.items() if name not in secrets}
        shape = str(matrix.source.path), matrix.source.text, variables, value, keyword, self._passed_on, self._approved
        label = re.sub(r"[^\w.-]+", "_", plan.redactor_for(matrix).text(value), flags=re.ASCII)[-40:].lstrip(".-")
        name = f"{label}-{hashlib.sha256(ascii(shape).encode()).hexdigest()[:8]}"
        self._taken[name] += 1
        return RunFolder(self._out / "runs" / f"{name}-{self._taken[name]}")

    def _start(self, matrix: Matrix, value: str, keyword: str, folder: RunFolder) -> None:
        with wait_for_lock(folder.path / ".lock", folder.path.name, self._say):
            pass  # the run of a search that was killed may still be stopping its server
        command = [sys.executable, "-m", "specconform", "run", f"--matrix={matrix.source.path}", f"--out={folder.path}"]
        command += [f"--against={self._options.against}"] if self._options.against else []
        command += [*(["-k", keyword] if keyword else []), *self._passed_on]
        # Progress comes on standard error. The rest is in the run folder.
        quiet, env = subprocess.DEVNULL, os.environ | {self._name: value}
        with subprocess.Popen(command, env=env, stdin=quiet, stdout=quiet, preexec_fn=_end_with_parent) as process:
            try:
                status = process.wait()
            except KeyboardInterrupt:
                process.terminate()
                process.wait()
                raise
        if status in _REFUSED:
            cause = verdict.summary if (verdict := folder.verdict()) else "see the message above"
            raise InputError(f"the run of {self._name}={value} was refused: {cause}")


def _is_reusable(folder: RunFolder) -> bool:
    """An `error` is the machine's, and may be mended by now."""
    with contextlib.suppress(InputError):
        return bool((verdict := folder.verdict()) and verdict.finished and verdict.verdict != "error")
    return False


def _end_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


@contextlib.contextmanager
def _variable(name: str, value: str) -> Iterator[None]:
    before, os.environ[name] = os.environ.get(name), value
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before
