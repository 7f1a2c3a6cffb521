"""The shell's `test`, `[` and `[[`."""

import contextlib
import fnmatch
import operator
import os
import re
from collections.abc import Callable, Iterator

from tree_sitter import Node

from specconform._recipes.launch import PLACEHOLDER, UNKNOWN, Launch
from specconform._recipes.words import Expander, source_of

_NUMBERS = {f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_FILES: dict[str, Callable[[str], bool]] = {"-d": os.path.isdir, "-f": os.path.isfile}
_FILES |= dict.fromkeys(("-e", "-r", "-s", "-x"), os.path.exists)


def operands(node: Node, expander: Expander) -> Iterator[str]:
    for child in node.children:
        if child.type.endswith("_expression"):
            yield from operands(child, expander)
        elif child.type not in ("[", "]", "[[", "]]"):
            yield expander.text(child) if child.is_named and child.type != "regex" else source_of(child)


def holds(words: list[str], launch: Launch) -> bool | None:
    """None if it cannot be told without running something."""
    for joints, decisive in (("||", "-o"), True), (("&&", "-a"), False):
        if (at := next((at for at, word in enumerate(words) if word in joints and at), None)) and "(" not in words:
            sides = holds(words[:at], launch), holds(words[at + 1 :], launch)
            return decisive if decisive in sides else None if None in sides else not decisive
    if any(UNKNOWN in word for word in words):
        return None
    match words:
        case ["!", *rest] if rest:
            return None if (inner := holds(rest, launch)) is None else not inner
        case [text] | ["-n", text]:
            return bool(text)
        case ["-z", text]:
            return not text
        case [kind, path] if kind in _FILES and (found := launch.host_path(path)):
            return bool(path) and _FILES[kind](found)
        case [left, "=" | "==" | "!=" | "=~", _] if PLACEHOLDER.search(left):
            return None
        case [left, "=~", pattern] if not re.search(
            r"\[[:\[]|\)[*+{]", pattern
        ):  # nor classes, nor endless backtracking
            with contextlib.suppress(re.error):
                return bool(re.search(pattern, left))
        case [left, "=" | "==" | "!=" as sign, right]:
            return (left == right or fnmatch.fnmatchcase(left, right)) != (sign == "!=")
        case [left, sign, right] if sign in _NUMBERS and left.isdecimal() and right.isdecimal():
            return bool(_NUMBERS[sign](float(left), float(right)))
    return None
