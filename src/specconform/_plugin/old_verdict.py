"""Keeps an old verdict in `--out` from standing for a command that judged nothing. It loads little until it must."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

from specconform._base.folders import typed_path
from specconform._base.wording import inert


@contextlib.contextmanager
def withdrawn_unless_replaced(
    here: Path, out: str, against: str | None, replay: str | None, resume: str | None
) -> Iterator[None]:
    """However the command ends: with a list of tests, a usage error or a plugin that fails to load."""

    def resolved(given: str | None) -> Path | None:
        return None if given is None else typed_path(here, given).resolve()

    folder = typed_path(here, out).resolve()
    before = _stamp(folder)
    try:
        yield
    finally:
        if before and _stamp(folder) == before:
            from specconform._runner.options import Options
            from specconform._runner.run import withdraw_verdict

            earlier = resolved(replay or resume)
            options = Options(here, out=folder, earlier=earlier, replay=bool(replay), against=resolved(against))
            if moved := withdraw_verdict(options):
                print(inert(f"note: nothing was judged, so the old verdict was moved to {moved}"), file=sys.stderr)


def _stamp(folder: Path) -> tuple[int, int] | None:
    """A verdict is replaced and never edited, so each has a stamp of its own."""
    try:
        status = (folder / "verdict.json").stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns
