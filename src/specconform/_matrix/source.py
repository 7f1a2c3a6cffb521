"""Reads a matrix file, and turns each problem in it into a message with the file, the line and the cause."""

import os
import re
import tomllib
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from specconform._base.errors import InputError, nearest
from specconform._base.text import read_text
from specconform._matrix.checks import EVERY_WORKLOAD
from specconform._matrix.schema import MatrixFile
from specconform._matrix.values import KeyProblem

_MAX_BYTES = 2**20
_MAX_DEPTH = 12
_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}\n]*))?\}")
_KEY_PART = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)'|([\w-]+))\s*\.?""")
_LONGEST_LINE = 20_000
# tomllib needs time and memory in the square of a key's parts.
_ENDLESS_KEY = re.compile(r"""(?:\.\s*+(?:[\w-]++|"[^"]*+"|'[^']*+')\s*+){100}""")
_TOO_DEEP = f"is nested more than {_MAX_DEPTH} deep"
# What a line that is not TOML may have been meant as.
_HINTS = {
    "[\u201c\u201d\u2018\u2019]": "use straight quotes",
    "[\u00a0\u200b\u202f\u3000]": "the line holds a no-break or invisible space; type it again",
    r"^\s*```": "leave out the Markdown fence",
    r"=\s*[\d.]+\s*%": "write a share as 0.66, not 66%",
    r"=\s*\d+,\d": "write a number as 0.66 or 1000, and a list in [brackets]",
    r"=\s*(True|False|TRUE|FALSE)\b": "write true and false in lower case",
    r"^\s*[\w-]+:": "write key = value",
    r"""=\s*(?!true|false)([a-zA-Z/$~]|[\d.]+\s*[a-zA-Z])[^"']*$""": "put text and sizes in quotes",
}

Key = str | int


@dataclass(frozen=True)
class Source:
    path: Path
    text: str = ""
    variables: dict[str, str] = field(default_factory=dict)  # as they were read; empty where the default applied

    def error(self, cause: str, *keys: Key) -> InputError:
        line = self._line_of(keys)
        dotted = "".join(f"[{key + 1}]" if isinstance(key, int) else f".{key}" for key in keys).lstrip(".")
        return InputError(f"{self.path}{f', line {line}' if line else ''}: {f'{dotted}: ' if dotted else ''}{cause}")

    def _line_of(self, keys: tuple[Key, ...]) -> int | None:
        """The line that sets the longest leading part of `keys`. tomllib keeps no positions."""
        wanted = [key.lower() if isinstance(key, str) else key for key in keys]
        table: list[Key] = []
        repeats: dict[str, int] = {}
        best, best_line = 0, None
        for number, line in enumerate(self.text.split("\n"), start=1):
            if header := re.match(r"\s*(\[\[?)([^\[\]=,]+)\]\]?\s*(#.*)?$", line):
                here = table = _split_key(header[2])
                if header[1] == "[[":
                    repeats[header[2]] = repeats.get(header[2], -1) + 1
                    table.append(repeats[header[2]])
            elif assignment := re.match(r"([^=#\[]+)=", line):
                here = table + _split_key(assignment[1])
            else:
                continue
            depth = min(len(here), len(wanted))
            if depth > best and here[:depth] == wanted[:depth]:
                best, best_line = depth, number
        return best_line


def _split_key(dotted: str) -> list[Key]:
    return ["".join(part).lower() for part in _KEY_PART.findall(dotted)]


def read(path: Path, unexpanded: Collection[str]) -> tuple[Source, MatrixFile]:
    """Variables are left as they are in the tables named by `unexpanded`."""
    source = Source(path, read_text(path, _MAX_BYTES))
    tables = _parse(source)
    tables |= {key: _expand(source, value, (key,)) for key, value in tables.items() if key.lower() not in unexpanded}
    return source, validate(source, tables)


def _parse(source: Source) -> dict[str, Any]:
    lines = source.text.split("\n")
    for number, line in enumerate(lines, start=1):
        if len(line) > _LONGEST_LINE:
            raise InputError(f"{source.path}, line {number}: is longer than the limit of {_LONGEST_LINE:,} characters")
        if _ENDLESS_KEY.search(line):
            raise InputError(f"{source.path}, line {number}: {_TOO_DEEP}")
    try:
        return tomllib.loads(source.text)
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = lines[int(place[1]) - 1 if place else -1]
        hint = next((f"; {hint}" for pattern, hint in _HINTS.items() if re.search(pattern, line)), "")
        raise source.error(f"is not valid TOML: {error}{hint}") from error
    except ValueError as error:
        raise source.error("holds a number that is too long") from error
    except RecursionError as error:
        raise source.error(_TOO_DEEP) from error


def _expand(source: Source, value: Any, keys: tuple[Key, ...]) -> Any:
    def variable(match: re.Match[str]) -> str:
        found = source.variables.setdefault(match[1], os.environ.get(match[1], "")) or match[2]
        if found is None:
            raise source.error(f"the environment variable {match[1]} is not set, or is empty", *keys)
        return found

    if len(keys) > _MAX_DEPTH:
        raise source.error(_TOO_DEEP, *keys[:2])
    if isinstance(value, str) and "\0" in value:
        raise source.error("holds a NUL character", *keys)
    if isinstance(value, dict):
        return {key: _expand(source, item, (*keys, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_expand(source, item, (*keys, index)) for index, item in enumerate(value)]
    return _VARIABLE.sub(variable, value) if isinstance(value, str) else value


def validate(source: Source, tables: dict[str, Any]) -> MatrixFile:
    try:
        return MatrixFile.model_validate(tables)
    except ValidationError as invalid:
        messages = [str(_explain(source, dict(problem))) for problem in invalid.errors()[:10]]
        # The cause would quote the input, and that may hold a secret.
        raise InputError("\n".join(messages)) from None


def _explain(source: Source, problem: dict[str, Any]) -> InputError:
    keys = [key for key in problem["loc"] if key != EVERY_WORKLOAD]
    context = problem.get("ctx", {})
    if isinstance(error := context.get("error"), ValueError):
        return source.error(str(error), *keys, *(error.keys if isinstance(error, KeyProblem) else ()))
    if problem["type"] == "missing":
        return source.error("is missing", *keys)
    if keys == ["format"]:
        return source.error(f"this release reads format 1, not {problem['input']!r}", *keys)
    if problem["type"] == "literal_error":
        known = re.findall(r"'(\w+)'", context["expected"])
        return source.error(f"{problem['input']!r} is not allowed; {nearest(str(problem['input']), known)}", *keys)
    if problem["type"] in ("model_type", "dict_type"):
        return source.error("should be a table", *keys)
    return source.error(problem["msg"].removeprefix("Input ").partition(", unable to")[0], *keys)
