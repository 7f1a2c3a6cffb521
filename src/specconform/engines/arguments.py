"""The flags that a user gives a server, wherever they are written: `args`, `command`, variables or a config file."""

import json
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from specconform._base.errors import InputError
from specconform._base.text import read_text

MAX_FILE_BYTES = 2**20
_FLAG = re.compile(r"--?[a-zA-Z]")
_SHELL_SCRIPT_FLAG = re.compile(r"-[a-z]*c")
# What argparse and llama.cpp say of a flag, or a value of one, that they do not know.
_REJECTION = re.compile(
    r"error: (?:unrecognized arguments:|invalid argument:|ambiguous option:) (?P<flags>.*?)(?: could match .*)?$"
    r"|error: argument (?P<names>\S+): invalid choice.*"
    r'|error while handling argument "(?P<flag>\S+)".*',
    re.MULTILINE,
)


@dataclass(frozen=True)
class Flag:
    written: str  # without its value
    value: str | None
    key: Literal["args", "command", "env"]  # of the matrix
    source: str = ""  # the variable or the file that holds it
    in_file: bool = False

    def __str__(self) -> str:
        if self.in_file:
            return f"{self.written.lstrip('-')} in {self.source}"
        return self.source or self.written

    @property
    def in_args(self) -> bool:
        return self.key == "args" and not self.in_file

    @property
    def is_off(self) -> bool:
        return self.value is not None and self.value.lower() in ("", "none", "null", "false", "off", "0")

    def is_one_of(self, names: Iterable[str], *, abbreviated: bool) -> bool:
        """With `abbreviated`, as argparse reads it: any start of a name stands for the name, as does `--name.key`."""
        name = self.written.replace("_", "-")
        if not abbreviated:
            return name in names
        return any(full.startswith(name.partition(".")[0]) for full in names)


def is_flag(word: str) -> bool:
    return bool(_FLAG.match(word))


def flags_in(words: Sequence[str], key: Literal["args", "command"]) -> Iterator[Flag]:
    for index, word in enumerate(words):
        if is_flag(word):
            name, equals, value = word.partition("=")
            yield Flag(name, value if equals else next(iter(words[index + 1 : index + 2]), None), key)


def words_of(command: Sequence[str]) -> list[str]:
    """With the script of a `sh -c SCRIPT` split into its own words."""
    words: list[str] = []
    for before, word in zip(["", *command], command, strict=False):
        try:
            is_script = _SHELL_SCRIPT_FLAG.fullmatch(before)
            words += shlex.split(word.replace("\\\n", " "), comments=True) if is_script else [word]
        except ValueError:
            words += word.split()
    return words


def assignments_in(words: Iterable[str]) -> dict[str, str]:
    """Such as those after `env`."""
    return {found[1]: found[2] for word in words if (found := re.fullmatch(r"(\w+)=(.*)", word, re.DOTALL))}


def rejections(log: str) -> Iterator[tuple[str, set[str]]]:
    """Each line in which a server refuses its command line, with the words that it names."""
    for found in _REJECTION.finditer(log):
        yield found[0].strip(), set(re.split(r"[\s/]", found[str(found.lastgroup)]))


def on_host(name: str, mounts: Iterable[str]) -> Path | None:
    path = Path(name)
    for host, inside, *_ in sorted((mount.split(":") for mount in mounts), key=lambda parts: len(parts[1])):
        if inside and Path(name).is_relative_to(inside):
            path = Path(host, Path(name).relative_to(inside))
    return path if os.path.isfile(path) else None  # noqa: PTH113 (Path.is_file raises for a private folder)


def read_yaml(path: Path) -> list[Flag]:
    """A config file whose keys are the names of long flags."""
    import yaml

    try:
        table = yaml.safe_load(read_text(path, MAX_FILE_BYTES))
    except yaml.MarkedYAMLError as error:  # its own text quotes the line, which may hold a secret
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: is not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{path}: is not valid YAML: {str(error).splitlines()[0]}") from None
    if not isinstance(table, dict | None):
        raise InputError(f"{path}: must hold one `flag: value` a line, with the flags' long names")
    flags = []
    for name, value in (table or {}).items():
        # Last first, since of a repeated flag the last counts, and of a list of API keys we use the first.
        for each in reversed(value) if isinstance(value, list) else [value]:
            if each is not None and each is not False:
                text = json.dumps(each, default=str) if isinstance(each, dict) else str(each)
                flags.append(Flag(f"--{name}", text, "args", str(path), in_file=True))
    return flags
