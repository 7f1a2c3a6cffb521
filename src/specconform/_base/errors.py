"""Errors that are shown to the operator as a message, never as a traceback."""

import difflib
from collections.abc import Iterable


class SpecconformError(Exception):
    """The run cannot go on, and the engine is not to blame."""


class InputError(SpecconformError):
    """A file or option is wrong. The message names the file, the place and the cause."""


class SetupError(SpecconformError):
    """This machine lacks something that the run needs: a GPU, a program, a download."""


def nearest(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the closest known one, or else all of them."""
    names = sorted(known)
    if close := difflib.get_close_matches(word.lower(), names, n=1):
        return f"did you mean {close[0]!r}?"
    return f"known: {', '.join(names) or 'none'}"
