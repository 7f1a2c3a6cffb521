"""A server's command line, which shrinks as its flags become keys of the matrix."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from specconform._base.errors import InputError

_FLAG = re.compile(r"(--?[a-zA-Z][\w.+-]*)(?:(=)(.*))?", re.DOTALL)
_SWITCH = re.compile(r"--(enable|disable|no|trust|enforce|skip|allow|use|async|language)-.*")


@dataclass
class Flag:
    typed: str
    name: str  # the engine's main spelling, where we know it
    values: list[str] = field(default_factory=list)
    inline: bool = False  # --name=value

    @property
    def words(self) -> list[str]:
        return [f"{self.typed}={self.values[0]}", *self.values[1:]] if self.inline else [self.typed, *self.values]


class Flags:
    def __init__(self, words: Sequence[str], known: Collection[str], *, abbreviated: bool) -> None:
        """Each entry of `known` is a flag's main spelling, then its others."""
        self._names = {name: spellings.split()[0] for spellings in known for name in spellings.split()}
        self._abbreviated = abbreviated
        self.positional: list[str] = []
        self.rest: list[Flag] = []
        for word in words:
            if flag := _FLAG.fullmatch(word):
                self.rest.append(self.flag(flag[1], [flag[3]] if flag[2] else [], inline=bool(flag[2])))
            else:
                (self.rest[-1].values if self.rest else self.positional).append(word)

    def flag(self, typed: str, values: list[str], inline: bool = False) -> Flag:
        name, dot, key = typed.partition(".")
        name = name.replace("_", "-")
        if name not in self._names and self._abbreviated and name.startswith("--"):
            meant = {main for spelling, main in self._names.items() if spelling.startswith(name)}
            if len(meant) > 1:
                raise InputError(f"{typed} could be {' or '.join(sorted(meant))}; write it out")
            name = next(iter(meant), name)
        return Flag(typed, f"{self._names.get(name, name)}{dot}{key}", values, inline)

    @property
    def words(self) -> list[str]:
        return [word for flag in self.rest for word in flag.words]

    def has(self, *names: str) -> bool:
        return any(flag.name in names for flag in self.rest)

    def value(self, name: str) -> str | None:
        return next((flag.values[0] for flag in reversed(self.rest) if flag.name == name and flag.values), None)

    def count(self, name: str) -> int | None:
        return whole(self.value(name))

    def take_all(self, wanted: Callable[[Flag], object]) -> list[Flag]:
        taken = [flag for flag in self.rest if wanted(flag)]
        self.rest = [flag for flag in self.rest if not wanted(flag)]
        return taken

    def take(self, name: str) -> str | None:
        """The value of a flag that has one. The last wins, as in every engine."""
        value = self.value(name)
        for flag in self.take_all(lambda flag: flag.name == name):
            if not flag.values:
                raise InputError(f"{flag.typed} needs a value")
            self.positional += flag.values[1:]
        return value

    def number(self, name: str) -> int | float | None:
        """A value such as 32k or auto stays among the engine's own arguments."""
        if not re.fullmatch(r"\d{0,9}\.?\d{1,9}", value := self.value(name) or "") or not float(value):
            return None
        self.take(name)
        return int(value) if value.isdecimal() else float(value)

    def take_positional(self) -> str | None:
        """The model, which may also stand after a flag."""
        if self.positional:
            return self.positional.pop(0)
        for flag in self.rest:
            if len(flag.values) == (1 if _SWITCH.fullmatch(flag.name) else 2) and "/" in flag.values[-1]:
                return flag.values.pop()
        return None


def whole(text: object) -> int | None:
    return int(str(text)) if re.fullmatch(r"[0-9]{1,9}", str(text)) else None
