"""PYTEST_ADDOPTS is usually set for a project's own tests. It may shape our output, but must not select our tests."""

import contextlib
import os
import re
import shlex
import sys
from collections.abc import Iterator

from specconform._base.errors import InputError
from specconform._base.wording import inert

_VARIABLE = "PYTEST_ADDOPTS"
_WITH_A_VALUE = (
    *("-k", "-m", "--deselect", "--ignore", "--ignore-glob", "--spec-shard"),
    *(f"--allure-{label}" for label in ("severities", "epics", "features", "stories", "ids", "label")),
)
_RUN_NO_TEST = (
    *("--co", "--collect-only", "--collectonly", "--setup-only", "--setuponly", "--setup-plan", "--setupplan"),
    *("--fixtures", "--funcargs", "--fixtures-per-test", "--markers", "-h", "--help", "-V", "--version"),
)
_SHORT = re.compile(r"(-[lqsvx]*)([km])(.*)", re.DOTALL)  # such as -qk NAME and -kNAME


@contextlib.contextmanager
def without_selection() -> Iterator[None]:
    """In the environment itself, which pytest's workers read too."""
    inherited = os.environ.get(_VARIABLE, "")
    kept, ignored = split(inherited)
    if not ignored:
        yield
        return
    print(inert(f"note: ignoring {' '.join(ignored)} in {_VARIABLE}, which may not select tests"), file=sys.stderr)
    os.environ[_VARIABLE] = shlex.join(kept)
    try:
        yield
    finally:
        os.environ[_VARIABLE] = inherited


def split(addopts: str) -> tuple[list[str], list[str]]:
    """The words that pytest gets, and the options that it does not."""
    kept: list[str] = []
    ignored: list[str] = []
    try:
        words = iter(shlex.split(addopts))
    except ValueError as error:
        raise InputError(f"{_VARIABLE}: cannot be split into words: {error}") from None
    for word in words:
        flag, attached, _ = word.partition("=")
        if short := _SHORT.fullmatch(word):
            kept += [short[1]] if short[1] != "-" else []
            flag, attached = f"-{short[2]}", short[3]
        if flag in (*_WITH_A_VALUE, *_RUN_NO_TEST):
            ignored.append(flag)
        else:
            kept.append(word)
        if flag in _WITH_A_VALUE and not attached:
            next(words, None)
    return kept, ignored
