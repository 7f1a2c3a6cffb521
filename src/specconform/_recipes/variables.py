"""A recipe's variables. A secret, or a value that is missing, becomes `${NAME}` for the matrix to read."""

import io
import os
import re
from collections.abc import Mapping
from pathlib import Path

from dotenv import dotenv_values

from specconform._base.secrets import is_secret_name
from specconform._recipes.launch import UNKNOWN, Reading

# A recipe adds to these, and a matrix should not freeze what this shell happens to hold.
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "LIBRARY_PATH", "PYTHONPATH", "CPATH", "LD_PRELOAD")
_UNREMARKABLE = ("HOME", "USER", "LOGNAME")
_OPTIONAL = re.compile(r"(^|_)(ARGS?|FLAGS?|OPTS?|OPTIONS|PARAMS|EXTRA)(_|$)", re.IGNORECASE)
_REFERENCE = re.compile(r"\$(?:(\$)|(\w+)|\{(\w+)(?:(:?[-+?])((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*))?\})")


class Variables:
    def __init__(self, reading: Reading, values: Mapping[str, str], in_container: bool = False) -> None:
        self.reading, self.in_container = reading, in_container
        self.values: dict[str, list[str]] = {}  # a plain variable is an array of one
        for name, value in values.items():
            self.set(name, [value])

    def set(self, name: str, items: list[str]) -> None:
        if is_secret_name(name):
            self.reading.secrets += items
        self.values[name] = items

    def get(self, name: str) -> list[str] | None:
        items = self.values[name] if name in self.values else self.inherited(name)
        return [f"${{{name}}}"] if items and items[0] and is_secret_name(name) else items

    def inherited(self, name: str) -> list[str] | None:
        if self.in_container:
            return {"HOME": ["/root"]}.get(name, [UNKNOWN] if name in _SEARCH_PATHS else None)
        if name in _SEARCH_PATHS:
            return [f"${{{name}}}" if os.environ.get(name) else ""]
        if name == "PWD":
            return [str(Path.cwd())]
        if name not in os.environ:
            return None
        if name not in _UNREMARKABLE and not is_secret_name(name):
            self.reading.inherited.append(name)
        return [os.environ[name]]

    def missing(self, name: str) -> str:
        """What stands for a variable that has no value."""
        if _OPTIONAL.search(name):
            self.reading.left_out.append(f"${name} (not set)")
            return ""
        return f"${{{name}}}"

    def interpolate(self, text: str) -> str:
        """As compose does: $NAME, ${NAME}, ${NAME:-default} and its kin, and $$ for a dollar sign."""

        def value(found: re.Match[str]) -> str:
            dollar, name, operator = found[1], found[2] or found[3], found[4] or ""
            if dollar:
                return dollar
            items = self.get(name)
            is_set = items is not None and (any(items) or ":" not in operator)
            if operator.endswith("+"):
                return self.interpolate(found[5]) if is_set else ""
            if not is_set and operator.endswith("-"):
                return self.default(name, self.interpolate(found[5]))
            return " ".join(items or ()) if is_set else self.missing(name)

        return _REFERENCE.sub(value, text)

    def default(self, name: str, text: str) -> str:
        if text and is_secret_name(name):
            self.reading.secrets.append(text)
            return f"${{{name}}}"
        return text


def env_file(text: str) -> dict[str, str]:
    values = dotenv_values(stream=io.StringIO(text), interpolate=False)
    return {name: value for name, value in values.items() if value is not None}
