"""A file's text as a stream of UTF-8, however it was compressed or encoded."""

import codecs
import gzip
import json
import re
import time
import zlib
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

from specconform._base.errors import InputError
from specconform._base.folders import Progress

CHUNK_BYTES = 256 * 1024
MAX_TEXT_BYTES = 16 * 1024**3
PROGRESS_SECONDS = 3.0

_GZIP = b"\x1f\x8b"
_UNPACK = "unpack it first; only gzip is read directly"
_NOT_PROMPTS = {
    rb"PAR1": "is a gzipped Parquet file; unpack it first",
    rb"ARROW1|\xff\xff\xff\xff": "is an Arrow file; convert it to Parquet or JSON Lines, as with Dataset.to_parquet()",
    rb"version https://git-lfs": "is a Git LFS pointer, not the data; fetch that with `git lfs pull`",
    rb"PK\x03\x04": "is a zip archive or a spreadsheet; unpack it, or export it as CSV",
    rb"\x28\xb5\x2f\xfd": f"is compressed with Zstandard; {_UNPACK}",
    rb"\xfd7zXZ": f"is compressed with xz; {_UNPACK}",
    rb"BZh\d1AY&SY": f"is compressed with bzip2; {_UNPACK}",
    rb"(?s).{257}ustar[\x00 ]": "is a tar archive; unpack it first",
    _GZIP: "is gzipped twice; unpack it once",
    rb"%PDF-|\{\\rtf": "is a PDF or RTF document; save it as plain text",
    rb"(?i)\s*<(!doctype|html|\?xml)": "is a web page or XML, not a prompt set; download the raw file instead",
}


def is_parquet(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(4) == b"PAR1"
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error


def utf8_chunks(path: Path, progress: Progress) -> Iterator[bytes]:
    """Chunks may end in the middle of a character. UTF-8 passes through unchecked: the parsers know the place."""
    chunks = _unpacked(path, progress)
    head = next(chunks, b"")
    for signature, problem in _NOT_PROMPTS.items():
        if re.match(signature, head):
            raise InputError(f"{path}: {problem}")
    encoding = json.detect_encoding(head)
    if encoding.startswith("utf-8"):
        yield head.removeprefix(codecs.BOM_UTF8)
        yield from chunks
        return
    decoder = codecs.getincrementaldecoder(encoding)()
    try:
        yield decoder.decode(head).encode()
        for chunk in chunks:
            yield decoder.decode(chunk).encode()
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: starts as {encoding.upper()} text but is not: {error.reason}") from error


def _unpacked(path: Path, progress: Progress) -> Iterator[bytes]:
    try:
        with path.open("rb") as raw, gzip.open(raw) if raw.peek(2).startswith(_GZIP) else nullcontext(raw) as file:
            size, total, shown = path.stat().st_size, 0, time.monotonic()
            while chunk := file.read(CHUNK_BYTES):
                total += len(chunk)
                if max(size, total) > MAX_TEXT_BYTES:
                    raise InputError(f"{path}: holds more than the limit of {MAX_TEXT_BYTES:,} bytes")
                if time.monotonic() - shown >= PROGRESS_SECONDS:
                    progress(f"reading {path.name}: {raw.tell() / 1e6:,.0f} of {size / 1e6:,.0f} MB")
                    shown = time.monotonic()
                yield chunk
    except EOFError as error:
        raise InputError(f"{path}: the gzip data is cut short; copy or download the file again") from error
    except (gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path}: the gzip data is damaged ({error}); copy or download the file again") from error
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error
