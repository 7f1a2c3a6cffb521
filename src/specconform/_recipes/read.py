"""Tells the kinds of recipe apart."""

import os
import re
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

from specconform._base.errors import InputError, nearest
from specconform._base.text import read_text
from specconform._recipes import compose, documents, kubernetes, systemd
from specconform._recipes.launch import ASSIGNMENT, MAX_BYTES, Launch, Reading
from specconform._recipes.shell import Shell
from specconform._recipes.wrappers import unwrap

_OPERATOR = re.compile(r"[&|;]{1,2}|[\d&]?(>>?|<)(&\d|[\w./-]*)")
_YAML = re.compile(r"""(?m)^["']?(services|apiVersion|kind)["']?\s*:|\A\s*\{\s*\"""")


def launches(words: Sequence[str], source: Path | None, text: str, reading: Reading) -> list[Launch]:
    """With a source, the words are a script's arguments, or the name of one service or workload."""
    found: list[Launch] = []
    here = Launch(folder=str(Path.cwd()))

    def start(launch: Launch) -> None:
        unwrap(launch, reading, found.append)

    try:
        if source is None:
            Shell(here, reading, start).run(words[0] if len(words) == 1 else _joined(words), None, [])
        elif text.lstrip().startswith("#!"):
            Shell(here, reading, start).run(text, str(source), list(words))
        elif re.search(r"(?m)^\s*\[(Service|Container)\]\s*$", text):
            if words:
                raise InputError(f"{source}: a unit takes nothing after its name")
            _name_unread(next(Path(f"{source}.d").glob("*.conf"), None), "`systemctl cat`", reading)
            start(systemd.launch(text, source, reading))
        elif source.suffix.lower() in (".yaml", ".yml") or _YAML.search(text):
            _read_yaml(text, source, words, reading, start)
        else:
            Shell(here, reading, start).run(text, str(source), list(words))
    except RecursionError:
        raise InputError(f"{source or here.place}: is nested too deeply, or includes itself") from None
    return found


def _name_unread(path: Path | None, merger: str, reading: Reading) -> None:
    if path:
        reading.notes.append(f"{path} was not read, and may change the server. Give init the output of {merger}.")


def text_of(source: Path) -> str:
    if "\0" in (text := read_text(source, MAX_BYTES)):
        raise InputError(f"{source}: is not a text file")
    return text


def _joined(words: Sequence[str]) -> str:
    """A line that a shell has split already, with its words kept from being expanded again."""
    parts, leading = [], True
    for word in words:
        setting = ASSIGNMENT.fullmatch(word)
        leading = leading and (bool(setting) or word == "export")
        if leading:
            parts += [f"{setting[1]}={shlex.quote(setting[2])}"] if setting else []
        else:
            parts.append(word if _OPERATOR.fullmatch(word) else shlex.quote(word))
    return " ".join(parts)


def _read_yaml(text: str, path: Path, names: Sequence[str], reading: Reading, start: Callable[[Launch], None]) -> None:
    if template := re.search(r"\{\{-?\s*(\.|include |if |range |toYaml )(?!Names|State)", text):
        line = text.count("\n", 0, template.start()) + 1
        raise InputError(f"{path}, line {line}: is a Helm template; give init the output of `helm template`")
    objects = documents.load(text, os.fspath(path))
    if objects and documents.at(objects[0], "services"):
        named = list(compose.launches(objects[0], path, reading))
        _name_unread(compose.override_of(path), "`docker compose config`", reading)
    elif any(documents.at(each, "kind") for each in objects):
        named = list(kubernetes.launches(objects, path, reading))
        overlays = (path.with_name(f"kustomization.{suffix}") for suffix in ("yaml", "yml"))
        _name_unread(next(filter(os.path.isfile, overlays), None), "`kubectl kustomize`", reading)
        if len(named) == 1 and (only := named[0][1].container):
            only.name = None
    else:
        hint = "an engine's own config file goes after its command, as in `vllm serve --config FILE`"
        raise InputError(f"{path}: is neither a compose file nor a Kubernetes manifest; {hint}")
    for name in set(names) - dict(named).keys():
        raise InputError(f"{path}: has no service or workload {name!r}; {nearest(name, dict(named))}")
    for name, launch in named:
        if not names or name in names:
            start(launch)
