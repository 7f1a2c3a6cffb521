"""Keeps the sample of a large file, so that the file is read once."""

import hashlib
import json
import stat
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from specconform._base.errors import InputError
from specconform._base.folders import cache, write_atomically
from specconform._prompts.pool import Pool, Prompt

MIN_BYTES = 1024**2  # a smaller file is read about as fast as its cached sample
_EDGE_BYTES = 64 * 1024


def remembered(path: Path, options: tuple[object, ...], make: Callable[[], Pool]) -> Pool:
    """What `make` returned for this file and these options before, or else now. The cache may be broken or absent."""
    version = _version(path)
    if version is None:
        return make()
    # One entry for a path and its options: a changed file replaces its old sample.
    entry = cache("pools", f"{_sha256(ascii((path.name, path.resolve(), options)))[:32]}.jsonl")
    with suppress(OSError, ValueError):
        seal, body = entry.read_text(encoding="ascii").splitlines()
        if json.loads(seal) == _sha256(version + body):
            return _parse(body)
    pool = make()
    body = json.dumps(asdict(pool))
    with suppress(OSError):
        write_atomically(entry, f'"{_sha256(version + body)}"\n{body}\n')
    return pool


def _version(path: Path) -> str | None:
    """Changes when the file does, or the code that reads it. None for a file that is not worth caching."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe or a device"
            raise InputError(f"{path}: is {kind}; name a file of prompts")
        if status.st_size < MIN_BYTES:
            return None
        # The change time survives `cp -p` and `touch -r`; the two ends help where a file system's clock is coarse.
        digest = hashlib.sha256(f"{status.st_size} {status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns}".encode())
        with path.open("rb") as file:
            digest.update(file.read(_EDGE_BYTES))
            file.seek(max(0, status.st_size - _EDGE_BYTES))
            digest.update(file.read(_EDGE_BYTES))
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error
    for module in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(module.read_bytes())
    return digest.hexdigest()


def _parse(body: str) -> Pool:
    fields = json.loads(body)
    sequences = "messages", "tools", "later_turns"
    prompts = (Prompt(**row | {key: tuple(row[key]) for key in sequences}) for row in fields["prompts"])
    return Pool(**{**fields, "prompts": tuple(prompts)})


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
