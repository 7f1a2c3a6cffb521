"""Words for a command line that a person pastes into a shell."""

import shlex
from collections.abc import Iterable, Mapping

from specconform._base.wording import inert


def quote(word: str) -> str:
    """On one line, and with nothing that `inert` would change, so the word survives every report."""
    if "\n" not in word and inert(word) == word:
        return shlex.quote(word)
    data = word.encode(errors="replace")
    return "$'" + "".join(chr(byte) if bytes([byte]).isalnum() else f"\\x{byte:02x}" for byte in data) + "'"


def join(words: Iterable[str]) -> str:
    return " ".join(map(quote, words))


def assignments(variables: Mapping[str, str]) -> list[str]:
    """The words that set these variables for the command after them."""
    if all(name.isidentifier() and name.isascii() for name in variables):
        return [f"{name}={quote(value)}" for name, value in variables.items()]
    return ["env", "--", *(quote(f"{name}={value}") for name, value in variables.items())]
