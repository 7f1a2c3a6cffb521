"""Decides what runs in a container: the matrix's command, or the image's own entry point if that can start a server."""

import re
import shlex
from collections.abc import Sequence
from pathlib import PurePosixPath

from specconform._base.errors import SetupError
from specconform._base.wording import inert
from specconform.engines.engine import Engine

# These run their arguments as a command.
_WRAPPERS = ("nvidia_entrypoint.sh", "tini", "tini-static", "dumb-init", "catatonit", "env")
_INTERPRETER = re.compile(r"(a|ba|da|k|z)?sh|python[\d.]*")
_RUNS_A_STRING = re.compile(r"-[a-z]*c[a-z]*")
_USES_ARGUMENTS = re.compile(r"\$\{?[@*\d]|\bsource\b|(^|[;&]\s*)\.\s")


def choose(engine: Engine, own: Sequence[str]) -> list[str]:
    """All that goes before the flags, given the image's `own` entry point. Only what cannot work is refused."""
    settings, default = engine.deployment.engine, engine.executable()
    if settings.command:
        return default
    if not (problem := _why_no_server(own)):
        return [*own, *(() if default and default[-1] in own else default)]
    if default:
        return default if _unwrapped(own) else [*own, *default]
    has = f"the entry point `{inert(shlex.join(own))}`, which {problem}" if own else "no entry point"
    raise SetupError(
        f"the image {settings.image} has {has}. Beside image, add command = [...] with the words that start "
        f"{engine.title} in it, up to the model and the flags"
    )


def _why_no_server(entry_point: Sequence[str]) -> str | None:
    if not (words := _unwrapped(entry_point)):
        return "runs its arguments as a command"
    program, *rest = words
    if not _INTERPRETER.fullmatch(name := PurePosixPath(program).name):
        return None
    if not (operands := [word for word in rest if not word.startswith("-")]):
        return "starts no server"
    options = rest[: rest.index(operands[0])]
    if name.endswith("sh") and any(map(_RUNS_A_STRING.fullmatch, options)) and not _USES_ARGUMENTS.search(operands[0]):
        return "ignores the flags that it is given"
    return None


def _unwrapped(entry_point: Sequence[str]) -> list[str]:
    words = list(entry_point)
    while words and PurePosixPath(words[0]).name in _WRAPPERS:
        words.pop(0)
        while words and (words[0].startswith("-") or "=" in words[0]):
            words.pop(0)
    return words
