"""Splits a file into rows: the entries of a JSON array, JSON Lines, or lines of plain text."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

from specconform._base.errors import InputError
from specconform._base.folders import Progress
from specconform._prompts.source import utf8_chunks

MAX_ROW_BYTES = 8 * 1024**2
MAX_DEPTH = 64

Rows = Iterator[tuple[str, Any]]  # each with its place, such as "line 3"

_TOO_DEEP = f"is nested deeper than the limit of {MAX_DEPTH} levels"
_LONG_NUMBER = "holds a number that is too long"
_NOT_UTF8 = "is not UTF-8 or UTF-16 text; save the file as UTF-8"

# Loose, so that broken JSON still counts, yet "[Urgent] ..." and "{name} is ..." remain text.
_JSON_START = re.compile(r"""\{\s*(["'“”}]|//|/\*|\w+"?\s*:|$)|\[\s*+([\[\]{"'“”]|//|/\*|$|[-\d\s,.]+\]\s*$)""")
_JSON_MEMBER = re.compile(r'"\w+"\s*:\s*["\[{]')
# A quick test first, since most chunks hold whole emoji only: a half alone, or one after another backslash.
_SUSPECT_ESCAPE = re.compile(
    rb"\\u[dD](?:[89abAB]..(?!\\u[dD][c-fC-F])|(?<!\\u[dD][89abAB]..\\u[dD])[c-fC-F]|(?<=\\\\u[dD]))"
)
_ESCAPES = re.compile(rb"\\(?:\\|u[dD](?:[89abAB]..\\u[dD][c-fC-F]..|([89a-fA-F][0-9a-fA-F]{2})))")


class Line(str):
    """A line of plain text, as opposed to a string in JSON."""


def peek(path: Path, progress: Progress) -> tuple[str, Iterator[bytes]]:
    """The start of the file's text, and all of it."""
    chunks = utf8_chunks(path, progress)
    head = b""
    while len(head.lstrip()) < 256 and len(head) <= MAX_ROW_BYTES and (chunk := next(chunks, None)) is not None:
        head += chunk
    return head.decode(errors="replace").lstrip("\r\n"), itertools.chain([head], chunks)


def is_json(start: str) -> bool:
    return bool(_JSON_START.match(start.lstrip()))


def json_rows(path: Path, start: str, chunks: Iterable[bytes]) -> Rows:
    if start.lstrip()[0] == "[" or start.lstrip().splitlines()[0].strip() == "{":
        return _json_entries(path, chunks)
    return _json_lines(path, chunks)


def _lines(path: Path, chunks: Iterable[bytes]) -> Iterator[tuple[str, str]]:
    stripped = enumerate(map(str.strip, whole_lines(path, chunks)), 1)
    return ((f"line {number}", text) for number, text in stripped if text)


def whole_lines(path: Path, chunks: Iterable[bytes]) -> Iterator[str]:
    """With their ends, and the blank ones too."""
    number, rest = 0, b""
    for chunk in itertools.chain(chunks, [None]):
        lines = (rest + (chunk or b"")).splitlines(keepends=True)
        # The last line may go on in the next chunk, even if it ends in a carriage return.
        rest = lines.pop() if lines and chunk is not None else b""
        for line in lines:
            number += 1
            _check_size(path, f"line {number}", len(line))
            try:
                text = line.decode().lstrip("\ufeff")  # joined files keep their byte-order marks
            except UnicodeDecodeError as error:
                raise InputError(f"{path}, line {number}: {_NOT_UTF8}") from error
            if "\0" in text:
                raise InputError(f"{path}, line {number}: holds NUL bytes, so the file is binary or damaged")
            yield text
        _check_size(path, f"line {number + 1}", len(rest))


def plain_lines(path: Path, chunks: Iterable[bytes]) -> Rows:
    first = None
    for place, line in _lines(path, chunks):
        first = first or place
        is_fragment = _JSON_MEMBER.match(line) or (line.count("{") != line.count("}") and _JSON_MEMBER.search(line))
        if is_fragment or _JSON_START.match(line):
            raise InputError(
                f"{path}, {place}: looks like JSON, but the file does not start as JSON ({first}); "
                'mend its start, or write each prompt as {"prompt": "..."}'
            )
        yield place, Line(line)


def _json_lines(path: Path, chunks: Iterable[bytes]) -> Rows:
    for place, line in _lines(path, chunks):
        try:
            row = json.loads(_without_lone_surrogates(line.encode()))
        except json.JSONDecodeError as error:
            cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
            raise InputError(f"{path}, {place}: is not one whole JSON object: {cause}") from error
        except ValueError as error:
            raise InputError(f"{path}, {place}: {_LONG_NUMBER}") from error
        except RecursionError as error:
            raise InputError(f"{path}, {place}: {_TOO_DEEP}") from error
        if line.count("{") + line.count("[") > MAX_DEPTH and _too_deep(row):
            raise InputError(f"{path}, {place}: {_TOO_DEEP}")
        yield place, row


def _too_deep(row: Any) -> bool:
    level = [row]
    for _ in range(MAX_DEPTH):
        groups = (each.values() if isinstance(each, dict) else each for each in level if type(each) in (dict, list))
        level = [value for group in groups for value in group]
    return any(type(value) in (dict, list) for value in level)


def _json_entries(path: Path, chunks: Iterable[bytes]) -> Rows:
    """The entries of an array, or objects that follow one another as jq prints them.

    Rows are built here from ijson's events, since its own builder has no limit on nesting.
    """
    import ijson

    events = ijson.sendable_list()
    parser = ijson.basic_parse_coro(events, multiple_values=True)
    builder = _RowBuilder()
    number, pending = 1, 0
    for piece in itertools.chain(_at_safe_cuts(chunks), [None]):
        failure: Exception | None = None
        try:
            if piece is None:
                parser.close()
            elif piece:
                pending += len(piece)
                parser.send(_without_lone_surrogates(piece))
        except (ijson.JSONError, ValueError, ArithmeticError) as error:
            failure = error
        except SystemError as error:  # ijson's C code, on an integer beyond Python's limit; that event is half built
            del events[-1:]
            failure = error
        # Before the failure is reported, so that it names the right entry.
        try:
            for row in builder.feed(events):
                yield f"entry {number}", row
                number, pending = number + 1, 0
        except RecursionError as error:
            raise InputError(f"{path}, entry {number}: {_TOO_DEEP}") from error
        events.clear()
        if failure is not None:
            raise InputError(f"{path}, entry {number}: {_explain(failure)}") from failure
        _check_size(path, f"entry {number}", pending)


class _RowBuilder:
    def __init__(self) -> None:
        self._open: list[Any] = []
        self._key = ""
        self._in_array = False

    def feed(self, events: Iterable[tuple[str, Any]]) -> Iterator[Any]:
        opened = self._open
        for event, value in events:
            if event == "map_key":
                self._key = value
            elif event == "end_map" or event == "end_array":
                if not opened:
                    self._in_array = False
                elif len(opened) == 1:
                    yield opened.pop()
                else:
                    opened.pop()
            elif event == "start_array" and not opened and not self._in_array:
                self._in_array = True
            else:
                nests = event == "start_map" or event == "start_array"
                if nests:
                    value = {} if event == "start_map" else []
                elif type(value) is Decimal:
                    value = float(value)
                if not opened:
                    if not nests:
                        yield value
                elif type(opened[-1]) is dict:
                    opened[-1][self._key] = value
                else:
                    opened[-1].append(value)
                if nests:
                    opened.append(value)
                    if len(opened) > MAX_DEPTH:
                        raise RecursionError


def _at_safe_cuts(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The same bytes, cut again so that no escape, or pair of escapes, is split."""
    rest = b""
    for chunk in chunks:
        data = rest + chunk
        cut = max(0, *map(data.rfind, b' ,"[{')) if len(data) <= MAX_ROW_BYTES else len(data)
        yield data[:cut]
        rest = data[cut:]
    yield rest


def _without_lone_surrogates(data: bytes) -> bytes:
    """Scraped chats hold halves of emoji. No server takes those, and ijson rejects or garbles them."""
    if not _SUSPECT_ESCAPE.search(data):
        return data
    return _ESCAPES.sub(lambda escape: rb"\ufffd" if escape[1] else escape[0], data)


def _explain(error: Exception) -> str:
    if isinstance(error, SystemError | ArithmeticError) or type(error) is ValueError:
        return _LONG_NUMBER
    detail = error.args[0] if error.args else ""
    text = detail.decode(errors="replace") if isinstance(detail, bytes) else str(detail)
    cause, _, excerpt = text.partition("\n")
    if isinstance(error, UnicodeDecodeError) or "UTF8" in cause:
        return _NOT_UTF8
    if "premature EOF" in cause or "Incomplete" in cause:
        return "the JSON ends too early; the file is cut short, or a bracket or quote is not closed"
    excerpt = " ".join(excerpt.partition("(right here)")[0].split())
    return f"is not valid JSON: {cause.strip().rstrip('.')}" + (f", near {excerpt!r}" if excerpt else "")


def _check_size(path: Path, place: str, size: int) -> None:
    if size > MAX_ROW_BYTES:
        raise InputError(f"{path}, {place}: is larger than the limit of {MAX_ROW_BYTES:,} bytes for one row")
