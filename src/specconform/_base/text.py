"""Reads text files as people really save them: with a byte-order mark, in UTF-16, with any line ending."""

import json
from pathlib import Path

from specconform._base.errors import InputError


def read_text(path: Path, max_bytes: int) -> str:
    try:
        size = path.stat().st_size
        with path.open("rb") as file:
            # A read sets aside all that it may need, so only a pipe, which has no size, is asked for the limit.
            data = file.read(size or max_bytes + 1) if size <= max_bytes else b""
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error
    if max(size, len(data)) > max_bytes:
        raise InputError(f"{path}: is larger than the limit of {max_bytes:,} bytes")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: is not UTF-8 or UTF-16 text; save the file as UTF-8") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")
