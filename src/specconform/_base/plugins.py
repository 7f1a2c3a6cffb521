"""Loads the checks, engines and launchers that installed packages register as entry points."""

import contextlib
import functools
import importlib.metadata
import re
import traceback
from collections.abc import Iterator
from typing import Any

from specconform._base.errors import SetupError, SpecconformError

_entry_points = functools.cache(importlib.metadata.entry_points)  # each call reads every package's metadata


@functools.cache
def installed(kind: str) -> dict[str, Any]:
    """By name. `kind` is "checks", "engines" or "launchers"."""
    found: dict[str, Any] = {}
    entries = _entry_points().select(group=f"specconform.{kind}")
    # Ours come first, so that a clash is laid to the other package.
    for entry in sorted(entries, key=lambda entry: not entry.value.startswith("specconform.")):
        where = f"the package {entry.dist.name if entry.dist else '?'} registers {entry.name} in {entry.group}"
        if entry.name in found or not re.fullmatch(r"[a-z][a-z0-9_]*", entry.name):
            raise SetupError(f"{where}, but that name is taken, or is not lower-case letters, digits and '_'")
        try:
            found[entry.name] = entry.load()
        except Exception as error:  # importing runs the package's own code
            raise SetupError(f"{where}, but it cannot be loaded ({error!r}); fix or uninstall it") from error
    if not found:
        raise SetupError(f"no {kind} are registered; install specconform again")
    return found


@contextlib.contextmanager
def explaining_mistakes() -> Iterator[None]:
    """Turns an exception from another package's engine or launcher into a SetupError that names its line."""
    try:
        yield
    except SpecconformError:
        raise
    except Exception as error:
        added = (each for kind in ("engines", "launchers") for each in installed(kind).values())
        packages = {getattr(each, "__module__", "").partition(".")[0] for each in added} - {"specconform", ""}
        for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
            if (name := frame.f_globals.get("__name__", "").partition(".")[0]) in packages:
                raise SetupError(f"{name} raised {error!r} at {frame.f_code.co_filename}, line {line}") from error
        raise
