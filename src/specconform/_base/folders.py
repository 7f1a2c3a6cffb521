"""Where bundled files and downloads live, and how to write there safely."""

import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from filelock import FileLock, Timeout

Progress = Callable[[str], None]


def bundled(*parts: str) -> Path:
    """A file that ships with the project: inside the package in a wheel, at the top of a checkout."""
    package = Path(__file__).resolve().parents[1]
    root = package / "_bundled"
    return (root if root.is_dir() else package.parents[1]).joinpath(*parts)


def cache(*parts: str) -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "specconform")
    return Path(os.environ.get("SPECCONFORM_CACHE") or default).absolute().joinpath(*parts)


def typed_path(folder: Path, typed: str) -> Path:
    """A path as a person gave it. As in a shell, `~models/x` stays as it is unless there is such a user."""
    return folder / os.path.expanduser(typed)  # noqa: PTH111


def write_atomically(path: Path, text: str) -> None:
    """A reader, or a run that is killed, sees the old content or the new, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.write_text(text, encoding="utf-8", errors="replace")
        partial.replace(path)
    except OSError as error:  # a failed write names no file
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def wait_for_lock(path: Path, what: str, progress: Progress) -> AbstractContextManager[object]:
    """Take a lock that other runs share, and say so while waiting. Use the result in a `with` statement."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    try:
        return lock.acquire(timeout=0)
    except Timeout:
        progress(f"waiting for another run that is using {what}")
        return lock.acquire()


def make_once(target: Path, make: Callable[[Path], object], progress: Progress) -> Path:
    """Have `make` create a file or folder, unless it exists. It appears whole, even if two runs start at once."""
    if target.exists():
        return target
    with wait_for_lock(target.with_name(f"{target.name}.lock"), target.name, progress):
        if not target.exists():
            prefix = f".{target.name}.partial-"
            for abandoned in target.parent.glob(f"{prefix}*"):
                shutil.rmtree(abandoned, ignore_errors=True)
            with tempfile.TemporaryDirectory(dir=target.parent, prefix=prefix) as scratch:
                make(Path(scratch, target.name))
                Path(scratch, target.name).replace(target)
    return target
