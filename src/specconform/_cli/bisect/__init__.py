"""`specconform bisect`: finds the two neighbouring values between which a finding appears or goes away."""

import argparse
import contextlib
import os
import re
import signal
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from specconform._base.errors import InputError
from specconform._base.folders import typed_path
from specconform._cli.bisect.bisection import RESULT, Bisection
from specconform._cli.bisect.readings import checks_for
from specconform._evidence.folder import RunFolder
from specconform._evidence.run import REGRESSION
from specconform._runner import repeat
from specconform._runner.options import Options


def bisect(args: argparse.Namespace, passed_on: Sequence[str]) -> int:
    here, (name, *values) = Path.cwd(), args.vary
    _check(name, values, passed_on)
    against = None if args.against is None else typed_path(here, args.against).resolve()
    glob = None if args.finding is None else args.finding.strip().lower()
    keyword = _first_keyword(args.keyword, checks_for(glob, compared=against is not None))
    folder = RunFolder(_out(args, here))
    if folder.path == against or (folder.path / "run.json").exists():
        raise InputError(f"{folder.path}: holds a run; give --out a folder for this search alone")
    bisection = Bisection(name, values, Options(here, args.matrix, against=against), passed_on, glob, folder.path)
    folder.claim()
    try:
        with _interrupted_by_sigterm():
            return 0 if bisection.run(keyword) else 1
    except KeyboardInterrupt:
        bisection.say(f"To go on, give the same command with --out {folder.path}")
        raise
    finally:
        folder.release()


def _check(name: str, values: Sequence[str], passed_on: Sequence[str]) -> None:
    if not re.fullmatch(r"\w+", name):
        raise InputError("--vary: give the variable's name and then its values, as in --vary BUILD 7126 7423")
    if len(values) < 2:
        raise InputError(f"--vary {name}: give at least two values, in order and separated by spaces")
    for value in values:
        if not value or value != value.strip() or "\n" in value:
            cause = "is empty, or has a space or a line ending at its edge; a list with CRLF needs tr -d '\\r'"
            raise InputError(f"--vary {name}: the value {value!r} {cause}")
    if twice := [value for value, count in Counter(values).items() if count > 1]:
        raise InputError(f"--vary {name}: the value {twice[0]!r} is given twice")
    if any(word.partition("=")[0] == "--replay" for word in passed_on):
        raise InputError("--replay: a search boots each value, so it cannot replay a run")


def _first_keyword(given: str, checks: Sequence[str]) -> str:
    """A selection that names the comparison gets the checks that it needs by itself."""
    ours = "" if REGRESSION in given.lower() else " or ".join(map(repeat.keyword_of_check, checks))
    return f"({given}) and ({ours})" if given and ours else given or ours


def _out(args: argparse.Namespace, here: Path) -> Path:
    given = {typed_path(here, each).resolve() for each in (args.out, args.resume) if each}
    if len(given) > 1:
        raise InputError("a search is resumed in its own folder: give either --out or --resume")
    out = given.pop() if given else here / "reports" / f"bisect-{datetime.now(UTC):%Y%m%d-%H%M%S}-{os.getpid()}"
    if args.resume and not (out / RESULT).exists():
        raise InputError(f"{out}: holds no search to resume: it has no {RESULT}")
    return out


@contextlib.contextmanager
def _interrupted_by_sigterm() -> Iterator[None]:
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
